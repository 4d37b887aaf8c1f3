"""The choices of classifier, centring, views and ensembles."""

import dataclasses
import json
import types

import numpy as np
import pytest
from drawings import SHAPES, draw, pixel_model, put
from helpers import features, noise_split
from scipy.spatial.distance import cdist
from scipy.special import softmax
from sklearn import neighbors, svm
from sklearn.preprocessing import normalize

import fsl_jax
from fsl_jax.cli.main import main
from fsl_jax.evaluation.calibration import best_margin, calibrate
from fsl_jax.evaluation.classifiers import CLASSIFIERS, DEFAULT_CLASSIFIER
from fsl_jax.evaluation.encoder import Encoder
from fsl_jax.evaluation.episodes import sample_episodes, unbalanced_queries
from fsl_jax.evaluation.protocol import Protocol
from fsl_jax.evaluation.solver import Solver

pytestmark = pytest.mark.usefixtures("quick_compiler")

LABELS, TRUTH = np.repeat(range(4), (1, 7, 3, 2)), np.arange(200) % 4
SUPPORT, QUERY = np.split(features(np.random.default_rng(0), np.r_[LABELS, TRUTH], 120), [13])


def means(x):
    return np.stack([x[label == LABELS].mean(axis=0) for label in range(4)])


def soft_kmeans(x, query):
    centres = means(x)
    for _ in range(10):
        shares = softmax(-10 * cdist(query, centres, "cosine"), axis=1)
        centres = means(x) * np.bincount(LABELS)[:, None] + shares.T @ query
    return cdist(query, centres, "cosine").argmin(axis=1)


ORACLES = {
    "prototypes": lambda x, query: cdist(query, means(x)).argmin(axis=1),
    "cosine": lambda x, query: cdist(query, means(x), "cosine").argmin(axis=1),
    "nearest_neighbour": lambda x, q: neighbors.KNeighborsClassifier(1).fit(x, LABELS).predict(q),
    "sklearn_svm": lambda x, query: (
        svm.LinearSVC(class_weight="balanced").fit(x, LABELS).predict(query)
    ),
    "sklearn_logistic": lambda x, q: (
        Solver(DEFAULT_CLASSIFIER).logits(x, LABELS, q, ways=4).argmax(axis=1)
    ),
    "soft_kmeans": soft_kmeans,
}


@pytest.mark.parametrize("centre", [False, True])
@pytest.mark.parametrize("name", ORACLES)
def test_predictions(name, centre):
    x, query = normalize(SUPPORT), normalize(QUERY)
    if centre:
        x, query = (normalize(each - means(x).mean(axis=0)) for each in (x, query))
    ours = Solver(name, centre).logits(SUPPORT, LABELS, QUERY, ways=4).argmax(axis=1)
    assert np.mean(ours == ORACLES[name](x, query)) >= 0.995


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_padding_changes_nothing(name):
    solver = Solver(name, centre=True)
    plain = solver.logits(SUPPORT, LABELS, QUERY, ways=4)
    padded = solver.logits(np.r_[SUPPORT, QUERY[:3]], np.r_[LABELS, -1, -1, -1], QUERY, ways=6)
    np.testing.assert_allclose(padded[:, :4], plain, atol=1e-3)
    assert np.isneginf(padded[:, 4:]).all()


def test_more_queries_than_are_solved_at_once_keep_their_order(monkeypatch):
    monkeypatch.setattr("fsl_jax.evaluation.solver._VALUES_AT_ONCE", 2**18)
    solver = Solver("cosine")
    many = solver.logits(SUPPORT, LABELS, np.tile(QUERY, (21, 1)), ways=4)
    few = solver.logits(SUPPORT, LABELS, QUERY, ways=4)
    np.testing.assert_allclose(many, np.tile(few, (21, 1)), atol=1e-6)


PLUGIN = """
from fsl_jax.evaluation.classifiers import CLASSIFIERS, Classifier, cosine

def mine(support, labels, query, *, ways):
    return {}

CLASSIFIERS.add("mine", Classifier(mine))
"""


def test_a_plugin_adds_a_classifier(tmp_path, monkeypatch, capsys, request):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("fsl_jax.evaluation.encoder.load_model", lambda name: pixel_model())
    request.addfinalizer(lambda: CLASSIFIERS.pop("mine", None))
    for shape in SHAPES:
        for number in range(3):
            put(tmp_path / "shapes" / shape / f"{number}.png", draw(shape, number))
    command = ["evaluate", "--model=m", "--data=shapes", "--classifier=mine", "--output=r.json"]
    command += ["--ways=2", "--shots=1", "--queries=2", "--episodes=5"]
    assert main(command) == 2
    assert "unknown classifier 'mine'" in capsys.readouterr().err

    def run_with(logits):
        (tmp_path / "mine.py").write_text(PLUGIN.format(logits))
        return main([*command, "--plugin=mine.py"])

    # The second version replaces the first, although that is compiled already.
    for sign, accuracy in ("+", 100), ("-", 0):
        assert run_with(f"{sign}cosine(support, labels, query, ways=ways)") == 0
        (row,) = json.loads((tmp_path / "r.json").read_text())["scores"]
        assert (row["classifier"], row["accuracy"]) == ("mine", accuracy)
    assert run_with("cosine(support, labels, query, ways=ways) * float('nan')") == 2
    assert "logits that are NaN" in capsys.readouterr().err
    assert run_with("query") == 2
    assert "must return logits shaped [queries, ways], here [4, 2]" in capsys.readouterr().err
    with pytest.raises(fsl_jax.InputError, match="has a classifier 'cosine' already"):
        CLASSIFIERS.add("cosine", CLASSIFIERS["mine"])


def test_unbalanced_queries():
    protocol = Protocol(episodes=2000)
    for size, spread in (20, 0), (200, 9.63):  # Dirichlet-multinomial: √(75·0.16·85/11) = 9.63.
        split = noise_split([size] * 6, size=1)
        episodes = sample_episodes(split, protocol)
        queries = unbalanced_queries(split, episodes, seed=0)
        for support, query in zip(episodes.support[:50], queries, strict=False):
            assert len({*support.ravel(), *query}) == 25 + 75
        counts = (split.labels[queries][:, None] == split.labels[episodes.support[..., :1]]).sum(2)
        assert (counts.sum(axis=1) == 75).all()
        assert counts.std() == pytest.approx(spread, rel=0.03)


@dataclasses.dataclass
class Pixels:
    """A model whose features are its pixels, times `gain`."""

    gain: float = 1
    base_mean: np.ndarray | None = None
    flip: bool = True
    preprocessing = types.SimpleNamespace(image_size=4)

    @property
    def origin(self):
        return {"support": {"augment": {"padding": 1, "jitter": 0.4, "flip": self.flip}}}

    def features(self, images):
        return self.gain * np.float32(images[:]).reshape(-1, 48)


def test_views_centring_and_ensembles():
    images = noise_split([3], size=4).images
    flat, mirrored = images.reshape(3, 48) * 1.0, images[:, :, ::-1].reshape(3, 48)

    def encode(*models, images=images, **options):
        return Encoder(models, **options)(images)

    np.testing.assert_allclose(encode(Pixels(), views=2), (flat + mirrored) / 2)
    many = encode(Pixels(), views=6)
    np.testing.assert_allclose(encode(Pixels(), views=6, images=images[::-1]), many[::-1])
    assert not np.allclose(many, (flat + mirrored) / 2)
    ramp = np.broadcast_to(np.uint8([10, 50, 100, 200])[:, None], (1, 4, 4, 3))
    assert (
        np.diff(encode(Pixels(flip=False), views=2, images=ramp).reshape(4, 4, 3)[1, 1:3, 0]) > 0
    ).all()

    one, other = Pixels(1, flat[0] / 2), Pixels(9, flat[1])
    expected = np.hstack([normalize(flat - flat[0] / 2), normalize(9 * flat - flat[1])])
    np.testing.assert_allclose(encode(one, other, centre=True), expected, atol=1e-5)
    assert Encoder((one, Pixels()), centre=True).needs_support_mean
    np.testing.assert_allclose(encode(one, Pixels(), centre=True)[:, :48], normalize(flat), 1e-5)


@pytest.mark.parametrize("name", [DEFAULT_CLASSIFIER, "cosine", "nearest_neighbour"])
@pytest.mark.parametrize("width", [20, 200])
def test_confidence_matches_accuracy_on_hard_and_easy_tasks(name, width):
    labels, solver = np.arange(4200) % 5, Solver(name, centre=True)
    x = features(np.random.default_rng(0), labels, width).astype(np.float32)
    scale, cross_validated, count, *_ = calibrate(solver, x[:200], labels[:200], [None])
    probabilities = softmax(scale * solver.logits(x[:200], labels[:200], x[200:], ways=5), axis=1)
    accuracy = np.mean(probabilities.argmax(axis=1) == labels[200:])
    assert probabilities.max(axis=1).mean() == pytest.approx(accuracy, abs=0.07)
    assert (cross_validated, count) == (pytest.approx(100 * accuracy, abs=9), 200)


@pytest.mark.parametrize("width", [40, 150])
def test_the_margin_of_some_classes_calibrates_one_shot_tasks_on_others(width):
    rng, labels = np.random.default_rng(0), np.arange(40).repeat(20)
    x = features(rng, labels, width).astype(np.float32)
    val, test = np.split(x - x.mean(axis=0), 2)
    margin, solver, gaps = best_margin(val, np.full(20, 20)), Solver("cosine"), []
    for _ in range(40):
        task = rng.permutation(rng.permutation(test.reshape(20, 20, -1))[:5], axis=1)
        scale = calibrate(solver, task[:, 0], np.arange(5), [margin]).scale
        logits = solver.logits(task[:, 0], np.arange(5), np.vstack(task[:, 1:]), ways=5)
        right = logits.argmax(axis=1) == np.arange(5).repeat(19)
        gaps.append(softmax(scale * logits, axis=1).max(axis=1) - right)
    assert abs(np.mean(gaps)) < 0.04


def test_only_images_with_a_classmate_are_cross_validated():
    assert calibrate(Solver("cosine"), SUPPORT, LABELS, [None]).held_out == 12
    assert calibrate(Solver("cosine"), SUPPORT[:4], np.arange(4), [None])[1:3] == (None, 0)
