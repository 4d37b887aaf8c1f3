import dataclasses

import jax
import numpy as np
import pytest
from helpers import features, fit_sklearn, noise_split
from scipy import stats
from scipy.special import softmax
from sklearn.preprocessing import normalize

from fsl_jax import InputError, score
from fsl_jax.data.augment import Augment
from fsl_jax.data.split import Split
from fsl_jax.evaluation.classifiers import DEFAULT_CLASSIFIER
from fsl_jax.evaluation.episodes import sample_episodes, sample_tasks
from fsl_jax.evaluation.logistic import logistic_regression
from fsl_jax.evaluation.protocol import Protocol
from fsl_jax.evaluation.scoring import mean_and_interval
from fsl_jax.evaluation.solver import Features, Solver

PROTOCOL = Protocol(episodes=50, seed=0, support_copies=5, support_augment=Augment(2, 0.0, True))


@pytest.mark.parametrize(
    ("ways", "shots", "width"), [(5, 1, 640), (5, 5, 160), (2, 1, 160), (2, 5, 160), (20, 5, 64)]
)
def test_episodes_get_scikit_learns_predictions(ways, shots, width):
    rng, split = np.random.default_rng(0), noise_split([40] * 20, size=1)
    plain = features(rng, split.labels, width)
    copies = plain[:, None] + 0.3 * rng.standard_normal((len(plain), 5, width))
    protocol = dataclasses.replace(PROTOCOL, ways=ways, shots=(shots,), episodes=401 // ways)
    episodes = sample_episodes(split, protocol)
    rows, tasks = np.arange(len(plain)), sample_tasks(split, protocol)[shots, True]
    logits = Solver(DEFAULT_CLASSIFIER).solve(Features(rows, copies, rows, plain), tasks)
    ours = np.argmax(list(logits), axis=-1).reshape(episodes.query.shape)
    labels = np.repeat(np.arange(ways), shots * 5)
    theirs = [
        fit_sklearn(normalize(copies[support].reshape(-1, width)), labels)
        .predict(normalize(plain[query.ravel()]))
        .reshape(ways, -1)
        for support, query in zip(*episodes, strict=True)
    ]
    assert np.mean(ours == theirs) >= 0.999
    assert 1 / ways < np.mean(ours == np.arange(ways)[:, None]) < 0.97  # The task is not trivial.


@pytest.mark.parametrize("seed", range(4))
def test_probabilities_match_scikit_learn_on_uneven_classes(seed):
    rng = np.random.default_rng(seed)
    ways, c = 2 + seed, (1.0, 10.0, 0.1, 100.0)[seed]
    labels = np.repeat(np.arange(ways), rng.integers(1, 30, ways))
    x, query = normalize(features(rng, labels, 48)), normalize(features(rng, labels, 48))
    logits = jax.jit(logistic_regression, static_argnames="ways")(x, labels, query, ways=ways, c=c)
    theirs = fit_sklearn(x, labels, c).predict_proba(query)
    np.testing.assert_allclose(softmax(logits, axis=1), theirs, atol=1e-3)


def test_episodes_hold_distinct_images_of_distinct_classes():
    split = noise_split([20, 25, 31, 20, 40, 22, 21], size=1)
    rows = np.concatenate(sample_episodes(split, PROTOCOL), axis=-1)
    assert rows.shape == (50, 5, 20)
    for episode in rows:
        labels = split.labels[episode]
        assert len(np.unique(episode)) == episode.size
        assert (labels == labels[:, :1]).all()
        assert len(set(labels[:, 0])) == 5
    assert len(np.unique(rows)) == len(split.images)


def test_episodes_depend_on_the_seed_but_not_on_how_much_is_asked_for():
    split = noise_split([30] * 8, size=1)
    many = sample_episodes(split, PROTOCOL)
    few = sample_episodes(split, dataclasses.replace(PROTOCOL, episodes=7, shots=(1,)))
    np.testing.assert_array_equal(few.query, many.query[:7])
    np.testing.assert_array_equal(few.support, many.support[:7, :, :1])
    other = sample_episodes(split, dataclasses.replace(PROTOCOL, seed=1))
    assert (other.query != many.query).mean() > 0.9


def test_interval_is_students_t():
    values = np.random.default_rng(0).uniform(0, 100, 7)
    mean, half = mean_and_interval(values)
    expected = stats.t.interval(0.95, 6, values.mean(), stats.sem(values))
    np.testing.assert_allclose([mean - half, mean + half], expected)
    assert mean_and_interval(values[:1]) == (values[0], None)


def pixels(images):
    assert isinstance(images, np.ndarray) and images.dtype == np.uint8
    return images.reshape(len(images), -1)


@pytest.fixture
def patterns():
    labels = np.repeat(np.arange(8), 32)
    values = 50 * features(np.random.default_rng(0), labels, 8 * 8 * 3)
    images = values.clip(0, 255).astype(np.uint8).reshape(-1, 8, 8, 3)
    return Split("test", images, tuple("abcdefgh"), np.full(8, 32))


def test_the_score_of_a_numpy_function_matches_a_loop_over_scikit_learn(patterns):
    x = normalize(patterns.images.reshape(256, -1).astype(float))
    rows = score(pixels, patterns, episodes=50)
    assert [(row["ways"], row["shots"], row["episodes"]) for row in rows] == [
        (5, 1, 50),
        (5, 5, 50),
    ]
    for row in rows:
        labels = np.repeat(range(5), row["shots"])
        accuracies = [
            100
            * fit_sklearn(x[support[:, : row["shots"]].ravel()], labels).score(
                x[query.ravel()], np.repeat(range(5), 15)
            )
            for support, query in zip(*sample_episodes(patterns, PROTOCOL), strict=True)
        ]
        assert row["accuracy"] == pytest.approx(np.mean(accuracies), abs=0.06)
        assert row["ci95"] == pytest.approx(2.0096 * stats.sem(accuracies), abs=0.06)


def test_each_image_is_embedded_once_and_only_support_is_augmented(patterns, monkeypatch):
    monkeypatch.setattr("fsl_jax.models.batching.CPU_BATCH", 16)  # Batches of 256 need no padding.
    batches = []

    def embed(images):
        batches.append(pixels(images))
        return batches[-1]

    score(embed, patterns, dataclasses.replace(PROTOCOL, episodes=500))
    *support, query = batches
    plain = patterns.images.reshape(256, -1)
    np.testing.assert_array_equal(query, plain)
    assert len(support) == 5
    assert (np.vstack(support) != plain.repeat(5, axis=0)).any(axis=1).mean() > 0.9


def test_a_score_does_not_depend_on_the_other_shots_asked_for(patterns):
    alone = score(pixels, patterns, dataclasses.replace(PROTOCOL, shots=(1,)))
    assert alone == score(pixels, patterns, PROTOCOL)[:1]


def test_centring_removes_an_offset_that_all_features_share(patterns):
    def accuracy(**settings):
        def embed(images):
            return pixels(images) * np.geomspace(1, 9, 192) + 1e4 * np.arange(192)

        (row,) = score(embed, patterns, shots=5, episodes=20, classifier="cosine", **settings)
        return row["accuracy"]

    assert accuracy(centre=True) > accuracy() + 5


@pytest.mark.parametrize(
    ("embed", "settings", "message"),
    [
        ("runs/ier", {}, "must be a function"),
        (lambda x: x, {}, r"shaped \[N, D\], not \[1024, 8, 8, 3\]"),
        (lambda x: pixels(x)[1:], {}, "1023 features for 1024 images"),
        (lambda x: pixels(x)[:, :0], {}, r"not \[1024, 0\]"),
        (lambda x: {"features": x}, {}, "an array of numbers"),
        (lambda x: pixels(x) * np.nan, {}, "not finite"),
        (pixels, {"ways": 9}, "9 ways need as many classes"),
        (pixels, {"shots": 1.5}, "shots must be a whole number"),
        (pixels, {"classifier": "svm"}, "unknown classifier 'svm'"),
        (pixels, {"protocol": PROTOCOL, "ways": 2}, "either a `protocol` or `ways`"),
    ],
)
def test_score_refuses(embed, settings, message, patterns):
    with pytest.raises(InputError, match=message):
        score(embed, patterns, **settings)
