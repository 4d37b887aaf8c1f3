"""Makes a classifier's probabilities mean what they say.

Logits are multiplied by one number. Its prior needs no held-out image: it stretches the margin by
which the classifier tells its own examples apart to the model's `margin`, which was measured on
validation classes. Cross-validation on the support then moves it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

from fsl_jax.evaluation.classifiers import Solver

FOLDS = 5
# Chosen on validation classes with benchmarks/calibration.py.
_USUAL_MARGIN = 6.0  # For a model without its own: between a weak model's 3 and a strong one's 9.
_GROWTH = -0.1  # The power of the shots that the best margin follows.
_SPREAD = 0.5  # How far the logarithm of the scale strays from its prior.


class Calibration(NamedTuple):
    scale: float
    accuracy: float | None  # Cross-validated, in percent, if a class has two images.
    held_out: int  # The images that it is over.


def calibrate(
    solver: Solver,
    features: np.ndarray,
    labels: np.ndarray,
    margins: Sequence[float | None],
    shared: np.ndarray | bool = False,
) -> Calibration:
    """For [N, D] support features, whose labels count from 0, and their models' margins.

    An image that is `shared` between classes is never held out, since its copy would stay in.
    """
    counts = np.bincount(labels)
    margin = float(np.mean([each or _USUAL_MARGIN for each in margins]))
    # Each class deals its images round the folds. An only image is never held out.
    places = np.empty_like(labels)
    places[labels.argsort(kind="stable")] = np.arange(len(labels))
    folds = np.where((counts[labels] > 1) & np.logical_not(shared), places % FOLDS, -1)

    def trial(held: np.ndarray) -> tuple[np.ndarray, float]:
        """Every image's logits, with the prior scale, if some are held out."""
        known = np.where(held, -1, labels)
        logits = logits_of(solver, features, known, features, ways=len(counts))
        return logits, margin * _per_margin(logits[~held], labels[~held])

    _, prior = trial(np.zeros(len(labels), bool))
    if (folds < 0).all():
        return Calibration(prior, None, 0)
    scaled = np.zeros((len(labels), len(counts)))
    for fold in np.unique(folds[folds >= 0]):
        logits, scale = trial(folds == fold)
        scaled[folds == fold] = scale * logits[folds == fold]
    scaled, truth = scaled[folds >= 0], labels[folds >= 0]
    weights = 1 / counts[truth]  # Each class counts the same, however many images it has.

    def surprise(change: float) -> float:
        chances = log_softmax(np.exp(change) * scaled, axis=1)[np.arange(len(truth)), truth]
        return (change / _SPREAD) ** 2 / 2 - len(truth) * np.average(chances, weights=weights)

    change = minimize_scalar(surprise, bounds=(-5, 5), method="bounded").x
    accuracy = 100 * float(np.average(scaled.argmax(axis=1) == truth, weights=weights))
    return Calibration(prior * float(np.exp(change)), accuracy, len(truth))


def best_margin(features: np.ndarray, counts: np.ndarray) -> float | None:
    """What gives one-shot tasks the least log loss, on centred features in order of class."""
    classes, starts = np.flatnonzero(counts > 1), np.cumsum(counts) - counts
    if len(classes) < 2:
        return None
    rng, tasks = np.random.RandomState(0), []
    x = features / np.linalg.norm(features, axis=1, keepdims=True).clip(min=1e-12)
    for _ in range(1000):
        pairs = [starts[c] + rng.permutation(counts[c])[:2] for c in rng.permutation(classes)[:5]]
        support, query = x[np.transpose(pairs)]
        tasks.append(query @ support.T * _per_margin(support @ support.T, np.arange(len(pairs))))
    logits = np.stack(tasks)

    def loss(margin: float) -> float:
        return -log_softmax(margin * logits, axis=2).diagonal(axis1=1, axis2=2).mean()

    return round(float(minimize_scalar(loss, bounds=(0.1, 20), method="bounded").x), 2)


def _per_margin(logits: np.ndarray, labels: np.ndarray) -> float:
    """The scale for a margin of 1, from the logits of the very images that were fitted."""
    own, ways = logits[np.arange(len(labels)), labels], logits.shape[1]
    margin = np.mean(own - (logits.sum(axis=1) - own) / (ways - 1))
    return (len(labels) / ways) ** _GROWTH / max(float(margin), 1e-6)


def logits_of(
    solver: Solver, support: np.ndarray, labels: np.ndarray, query: np.ndarray, *, ways: int
) -> np.ndarray:
    """[Q, ways], a few thousand queries at a time."""
    parts = (query[start : start + 4096] for start in range(0, len(query), 4096))
    solved = (solver(support[None], labels[None], part[None], ways=ways)[0] for part in parts)
    return np.concatenate([np.empty((0, ways)), *solved])
