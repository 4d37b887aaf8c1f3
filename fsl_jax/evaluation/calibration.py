"""Calibrates a classifier's probabilities, by multiplying its logits by one scale.

The margin of a task is the mean gap between the right logit and the wrong ones, on the support
images themselves. The prior scale makes it equal to the model's `margin`, which was fitted on
validation classes, so it needs no held-out image. Cross-validation then adjusts the scale.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

from fsl_jax.evaluation.means import unit_rows
from fsl_jax.evaluation.solver import Solver

FOLDS = 5
# These three were chosen on validation classes with benchmarks/calibration.py.
_DEFAULT_MARGIN = 6.0  # A weak model's margin is about 3, and a strong one's about 9.
_SHOTS_EXPONENT = -0.1  # The best margin is proportional to this power of the number of shots.
_PRIOR_STD = 0.5  # The standard deviation of the prior on the scale's logarithm.
# An accuracy on fewer images, or on fewer of the classes, says little about the whole task.
_FEWEST_IMAGES, _LEAST_SHARE_OF_CLASSES = 10, 0.8


class Calibration(NamedTuple):
    scale: float
    accuracy: float | None  # It is cross-validated, in percent. None if no image can be held out.
    held_out: int  # The number of images that the accuracy is measured on.
    interval: tuple[float, float] | None = None  # The accuracy's, unless it would mislead.
    change: float = 1.0  # The factor by which cross-validation has changed the prior scale.


def calibrate(
    solver: Solver,
    features: np.ndarray,
    labels: np.ndarray,
    margins: Sequence[float | None],
    shared: np.ndarray | bool = False,
    added: np.ndarray | float = 0,
) -> Calibration:
    """Finds the scale for [N, D] support features, labels that count from 0, and models' margins.

    An image that is `shared` between classes is never held out, since its copy would stay in.
    `added` is a term of the support's scaled logits, [N, ways], that the `change` applies to.
    """
    counts = np.bincount(labels)
    margin = float(np.mean([each or _DEFAULT_MARGIN for each in margins]))
    folds = assign_folds(labels, shared)

    def fit_without(held_out: np.ndarray) -> tuple[np.ndarray, float]:
        """Fits the other images. Returns every image's logits, and the prior scale."""
        logits = solver.logits(features, np.where(held_out, -1, labels), features, ways=len(counts))
        return logits, margin * _unit_margin_scale(logits[~held_out], labels[~held_out])

    _, prior = fit_without(np.zeros(len(labels), bool))
    if (folds < 0).all():
        return Calibration(prior, None, 0)
    scaled = np.zeros((len(labels), len(counts)))
    for fold in np.unique(folds[folds >= 0]):
        logits, scale = fit_without(folds == fold)
        scaled[folds == fold] = scale * logits[folds == fold]
    scaled, truth = (scaled + added)[folds >= 0], labels[folds >= 0]
    weights = 1 / counts[truth]  # Each class counts the same, however many images it has.

    def negative_log_posterior(change: float) -> float:
        log_p = log_softmax(np.exp(change) * scaled, axis=1)[np.arange(len(truth)), truth]
        return (change / _PRIOR_STD) ** 2 / 2 - len(truth) * np.average(log_p, weights=weights)

    change = minimize_scalar(negative_log_posterior, bounds=(-5, 5), method="bounded").x
    accuracy = 100 * float(np.average(scaled.argmax(axis=1) == truth, weights=weights))
    factor, interval = float(np.exp(change)), None
    if len(truth) >= _FEWEST_IMAGES and len(set(truth)) >= _LEAST_SHARE_OF_CLASSES * len(counts):
        interval = _wilson(accuracy / 100, float(weights.sum() ** 2 / (weights**2).sum()))
    return Calibration(prior * factor, accuracy, len(truth), interval, factor)


def assign_folds(labels: np.ndarray, shared: np.ndarray | bool = False) -> np.ndarray:
    """A class's images go to the folds in turn. Its only image, or a `shared` one, gets -1."""
    places = np.empty_like(labels)
    places[labels.argsort(kind="stable")] = np.arange(len(labels))
    return np.where((np.bincount(labels)[labels] > 1) & np.logical_not(shared), places % FOLDS, -1)


def _wilson(share: float, count: float) -> tuple[float, float]:
    """Wilson's 95% interval in percent, from the effective number of weighted images."""
    spare = 1.96**2 / count
    half = math.sqrt(spare * share * (1 - share) + spare**2 / 4)
    low, high = (100 * (share + spare / 2 + each) / (1 + spare) for each in (-half, half))
    return max(low, 0.0), min(high, 100.0)


def best_margin(features: np.ndarray, counts: np.ndarray) -> float | None:
    """The margin with the least one-shot log loss, from centred features in order of class."""
    classes, starts = np.flatnonzero(counts > 1), np.cumsum(counts) - counts
    if len(classes) < 2:
        return None
    rng, tasks = np.random.RandomState(0), []
    x = unit_rows(features)
    for _ in range(1000):
        pairs = [starts[c] + rng.permutation(counts[c])[:2] for c in rng.permutation(classes)[:5]]
        support, query = x[np.transpose(pairs)]
        scale = _unit_margin_scale(support @ support.T, np.arange(len(pairs)))
        tasks.append(query @ support.T * scale)
    logits = np.stack(tasks)

    def loss(margin: float) -> float:
        return -log_softmax(margin * logits, axis=2).diagonal(axis1=1, axis2=2).mean()

    return round(float(minimize_scalar(loss, bounds=(0.1, 20), method="bounded").x), 2)


def _unit_margin_scale(logits: np.ndarray, labels: np.ndarray) -> float:
    """The scale for a margin of 1, from the logits of the support images themselves."""
    right, ways = logits[np.arange(len(labels)), labels], logits.shape[1]
    margin = np.mean(right - (logits.sum(axis=1) - right) / (ways - 1))
    return (len(labels) / ways) ** _SHOTS_EXPONENT / max(float(margin), 1e-6)
