"""What `classify` learns from features: classifiers, names, strangers and suggestions."""

import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import binomtest
from sklearn.linear_model import Ridge

from fsl_jax.apps.classify.names import weigh_names
from fsl_jax.apps.classify.strangers import Novelty, with_doubt
from fsl_jax.apps.classify.suggestions import suggest
from fsl_jax.evaluation.calibration import calibrate
from fsl_jax.evaluation.classifiers import CLASSIFIERS
from fsl_jax.evaluation.solver import Solver

pytestmark = pytest.mark.usefixtures("quick_compiler")


def unit(x):
    return x / np.linalg.norm(x, axis=-1, keepdims=True)


def blobs(counts, width=48, noise=1.5, seed=0):
    """Unit features and their labels. A class's centre does not depend on the seed."""
    labels = np.arange(len(counts)).repeat(counts)
    centres = np.random.default_rng(99).normal(size=(40, width))
    x = centres[labels] + noise * np.random.default_rng(seed).normal(size=(len(labels), width))
    return unit(x).astype(np.float32), labels


@pytest.mark.parametrize("width", [6, 48])
def test_ridge_matches_scikit_learn(width):
    (x, y), (query, _) = blobs([2, 5, 8], width), blobs([3] * 3, width, seed=1)
    fitted = Ridge(0.3, fit_intercept=False).fit(x, np.eye(3)[y], (5 / np.bincount(y))[y])
    logits = Solver("ridge").logits(np.r_[x, query], np.r_[y, [-1] * 9], query, ways=4)
    np.testing.assert_allclose(logits[:, :3], fitted.predict(query), atol=1e-4)
    assert (logits[:, 3] == -np.inf).all()


@pytest.mark.parametrize("width", [6, 48])
def test_lda_is_the_cosine_after_whitening(width):
    (x, y), (query, _) = blobs([1, 5, 8], width), blobs([3] * 3, width, seed=1)
    means = np.stack([x[y == label].mean(axis=0) for label in range(3)])
    values, vectors = np.linalg.eigh((x - means[y]).T @ (x - means[y]) + 0.3 * np.eye(width))
    whiten = vectors * np.sqrt(0.3 / values)
    logits = Solver("lda").logits(np.r_[x, query], np.r_[y, [-1] * 9], query, ways=3)
    np.testing.assert_allclose(logits, query @ whiten @ unit(means @ whiten).T, atol=1e-4)


@pytest.mark.parametrize("name", [name for name in CLASSIFIERS if name in CLASSIFIERS.shipped])
def test_no_classifier_collapses_on_uneven_shots(name):
    (x, y), (query, truth) = blobs([1, 2, 3, 5, 12]), blobs([40] * 5, seed=1)

    def accuracy(solver):
        return (solver.logits(x, y, query, ways=5).argmax(axis=1) == truth).mean()

    evened = accuracy(Solver(name, centre=True, even_out=True))
    assert evened > accuracy(Solver("cosine", centre=True)) - 0.06
    if name == "logistic_regression":
        assert accuracy(Solver(name, centre=True)) < evened - 0.2


def test_the_accuracy_has_wilsons_interval_unless_it_would_mislead():
    def calibration(counts):
        return calibrate(Solver("cosine"), *blobs(counts, noise=3), [None])

    found = calibration([4] * 5)
    expected = binomtest(round(found.accuracy / 5), 20).proportion_ci(method="wilson")
    assert found.interval == pytest.approx(100 * np.array(expected), abs=0.01)
    assert calibration([1, 1, 1, 1, 16]).interval is None
    assert calibration([4, 4]).interval is None


def test_names_count_as_far_as_they_fit():
    centres, _ = blobs([1] * 20, noise=0)
    x, y = blobs([2] * 10)

    def weights(names):
        return np.linalg.norm(weigh_names(names, x, y).weights, axis=1)

    assert weights(centres[:10]).min() > 10
    assert weights(centres[10:]).max() < 0.2  # These are the names of other classes.
    assert weights(np.roll(centres[:10], 1, axis=0)).max() < 0.2
    swapped = weigh_names(centres[[1, 0, *range(2, 10)]], x, y)
    assert swapped(centres[:10]).argmax(axis=1).tolist() == list(range(10))


def test_novelty_is_the_share_of_own_photos_that_are_nearer():
    novelty = Novelty(*blobs([40] * 5, noise=0.7))
    x, y = blobs([200] * 6, noise=0.7, seed=1)
    own, strangers = novelty(x[y < 5]), novelty(x[y == 5])
    assert [np.mean(own < share) for share in (0.5, 0.9)] == pytest.approx([0.5, 0.9], abs=0.08)
    assert 0 < own.min() < own.max() < 1
    assert strangers.min() > 0.99
    kept = [(with_doubt(np.eye(5)[:1], x, 0)[:, 0] - 0.2) / 0.8 for x in (own, strangers)]
    assert kept[0].mean() > 0.96
    assert kept[1].max() < 0.4


def test_a_photo_as_far_as_unrelated_ones_never_looks_sure():
    given = np.array([[0.97, 0.02, 0.01]] * 3 + [[0.5, 0.3, 0.2]])
    doubted = with_doubt(given, np.full(4, 0.5), np.array([0.6, 5 / 6, 1.2, 1.2]))
    assert doubted[:, 0] == pytest.approx([0.97, 0.8, 0.6, 0.5])
    assert doubted.sum(axis=1) == pytest.approx(1)
    assert (np.diff(doubted) < 0).all()


def test_a_class_with_one_photo_keeps_most_of_its_own():
    novelty = Novelty(*blobs([20, 20, 1], noise=0.7))
    x, y = blobs([0, 0, 100, 100], noise=0.7, seed=1)
    assert np.mean(novelty(x[y == 2]) > 0.95) < 0.2 < 0.95 < np.mean(novelty(x[y == 3]) > 0.95)


@pytest.mark.parametrize("counts", [(1, 1), (1, 2), (1, 1, 30), (2, 2)])
def test_novelty_needs_only_two_photos(counts):
    x, y = blobs(counts)
    near, far = Novelty(x, y)(np.stack([x[0], -x.mean(axis=0)]))
    assert 0 <= near < 0.3 < 0.8 < far <= 1


def test_suggestions_are_doubtful_and_unlike_one_another():
    support, labels = blobs([1, 1], noise=0.2)
    query, truth = blobs([30, 30, 20, 10, 1], noise=0.2, seed=1)
    probabilities = softmax(10 * query @ support.T, axis=1)
    assert truth[suggest(support, labels, query, probabilities, 2)].tolist() == [2, 3]
    assert sorted(suggest(support, labels, query[:3], probabilities[:3], 9)) == [0, 1, 2]
