import dataclasses
import types

import jax
import numpy as np
import pytest
from helpers import features, fit_sklearn, noise_split
from scipy import stats
from scipy.special import softmax
from sklearn.preprocessing import normalize

from fsl_jax.data.augment import Augment
from fsl_jax.data.split import Split
from fsl_jax.evaluation.classifiers import DEFAULT_CLASSIFIER, Solver
from fsl_jax.evaluation.encoder import Encoder
from fsl_jax.evaluation.episodes import sample_episodes
from fsl_jax.evaluation.logistic import logistic_regression
from fsl_jax.evaluation.protocol import Protocol
from fsl_jax.evaluation.scoring import mean_and_interval, predict_episodes, score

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
    query = episodes.query.reshape(protocol.episodes, -1)
    ours = predict_episodes(Solver(DEFAULT_CLASSIFIER), copies, plain, episodes.support, query)
    ours = ours.reshape(episodes.query.shape)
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


class PixelModel:
    """Its features are the pixels, and it remembers every image that it is shown."""

    preprocessing = types.SimpleNamespace(image_size=8)

    def __init__(self):
        self.calls = []

    def embed_batches(self, batches):
        pixels = np.concatenate(list(batches)).astype(np.float32)
        self.calls.append(pixels.reshape(len(pixels), -1))
        return self.calls[-1]


@pytest.fixture
def patterns():
    labels = np.repeat(np.arange(8), 32)
    pixels = 50 * features(np.random.default_rng(0), labels, 8 * 8 * 3)
    images = pixels.clip(0, 255).astype(np.uint8).reshape(-1, 8, 8, 3)
    return Split("test", images, tuple("abcdefgh"), np.full(8, 32))


def test_score_matches_a_plain_loop_over_episodes(patterns):
    protocol = dataclasses.replace(PROTOCOL, support_copies=0)
    x = normalize(patterns.images.reshape(256, -1).astype(float))
    for row in score(Encoder((PixelModel(),)), patterns, protocol):
        accuracies = [
            fit_sklearn(
                x[support[:, : row["shots"]].ravel()], np.repeat(range(5), row["shots"])
            ).score(x[query.ravel()], np.repeat(range(5), 15))
            for support, query in zip(*sample_episodes(patterns, protocol), strict=True)
        ]
        assert row["accuracy"] == pytest.approx(100 * np.mean(accuracies), abs=0.06)


def test_each_image_is_embedded_once_and_only_support_is_augmented(patterns, monkeypatch):
    monkeypatch.setattr("fsl_jax.models.model._PIECE", 16)  # Batches of 256 need no padding.
    model = PixelModel()
    score(Encoder((model,)), patterns, dataclasses.replace(PROTOCOL, episodes=500))
    support, query = model.calls
    plain = patterns.images.reshape(256, -1)
    np.testing.assert_array_equal(query[:256], plain)
    assert len(query) + len(support) == 256 * 6
    assert (support != plain.repeat(5, axis=0)).any(axis=1).mean() > 0.9


def test_a_score_does_not_depend_on_the_other_shots_asked_for(patterns):
    alone = score(Encoder((PixelModel(),)), patterns, dataclasses.replace(PROTOCOL, shots=(1,)))
    assert alone == score(Encoder((PixelModel(),)), patterns, PROTOCOL)[:1]
