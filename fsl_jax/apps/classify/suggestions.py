"""Chooses the photos whose labels would help most."""

import numpy as np

from fsl_jax.apps.classify.strangers import class_means
from fsl_jax.evaluation.means import unit_rows

_CANDIDATES = 2000  # Only so many of the most doubtful photos are compared with one another.


def suggest(
    support: np.ndarray, labels: np.ndarray, query: np.ndarray, probabilities: np.ndarray, most: int
) -> np.ndarray:
    """Rows of `query`, the most helpful first.

    Each is the one that most resembles the doubtful photos which no labelled or earlier one
    resembles yet. This is greedy facility location, so it passes over outliers and near-copies.
    """
    second, first = np.sort(probabilities, axis=1)[:, -2:].T
    doubt = (1 - first + second).astype(np.float32)
    candidates = np.argsort(-doubt, kind="stable")[:_CANDIDATES]
    centre = class_means(unit_rows(support), labels).mean(axis=0)
    x, labelled = (unit_rows(unit_rows(each) - centre) for each in (query[candidates], support))
    likeness = (x @ x.T).clip(min=0) ** 2
    covered, chosen = (x @ labelled.T).max(axis=1).clip(min=0) ** 2, list[int]()
    for _ in range(min(most, len(candidates))):
        gains = (likeness - covered).clip(min=0) @ doubt[candidates]
        gains[chosen] = -1
        chosen.append(int(gains.argmax()))
        covered = np.maximum(covered, likeness[chosen[-1]])
    return candidates[chosen]
