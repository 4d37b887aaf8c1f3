"""How unlike all the classes a photo is, on a scale that the support itself calibrates."""

import dataclasses
import functools

import numpy as np

from fsl_jax.evaluation.calibration import assign_folds
from fsl_jax.evaluation.linear import SHRINKAGE
from fsl_jax.evaluation.means import unit_rows

_FEWEST_HELD_OUT = 8  # With fewer, the images that are alone in their class are measured too.
_LEAST_SPREAD = 0.15  # A handful of distances can be nearly equal by chance.
# Doubt begins at this share of the classes' own photos, the strangest, and grows by this power.
_DOUBTED_SHARE, _DOUBT_EXPONENT = 0.1, 0.4
# Distances to the nearest class, as shares of that between unrelated photos, and the highest
# probability at each. Classes that vary much would otherwise take in strangers with confidence.
_FAR, _HIGHEST = (2 / 3, 1.0), (1.0, 0.6)


def class_means(x: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The mean of each class that has rows, in order."""
    members = (np.unique(labels)[:, None] == labels).astype(x.dtype)
    return members @ x / members.sum(axis=1, keepdims=True)


def _to_nearest(cosines: np.ndarray) -> np.ndarray:
    """Each row's least cosine distance. It stays above 0, so that it has a log."""
    return (1 - cosines.max(axis=1)).clip(min=1e-6)


class _Distance:
    """The cosine distance to the nearest class mean, after whitening as `lda` does."""

    def __init__(self, features: np.ndarray, labels: np.ndarray):
        means = class_means(x := unit_rows(features), labels)
        residuals = x - means[np.unique(labels, return_inverse=True)[1]]
        _, sizes, self._directions = np.linalg.svd(residuals, full_matrices=False)
        self._removed = 1 - np.sqrt(SHRINKAGE / (sizes**2 + SHRINKAGE))
        self._means = self._whitened(means) * _for_few_shots(means, labels)[:, None]

    def __call__(self, features: np.ndarray) -> np.ndarray:
        return _to_nearest(self._whitened(features) @ self._means.T)

    def _whitened(self, x: np.ndarray) -> np.ndarray:
        return unit_rows(x - (x @ self._directions.T * self._removed) @ self._directions)


def _for_few_shots(means: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Factors that make each class's cosines like those of the class with the most shots.

    If a class's unit features have a cosine of r to one another, the mean of n has the squared
    length r + (1 - r) / n, and a further one's cosine to it is r over that length.
    """
    counts = np.unique(labels, return_counts=True)[1]
    if not (several := counts > 1).any():
        return np.ones(len(counts))
    r = np.mean((counts * (means**2).sum(axis=1) - 1)[several] / (counts[several] - 1)).clip(0, 1)
    lengths = np.sqrt(r + (1 - r) / counts)
    return lengths / lengths.min()


@dataclasses.dataclass(frozen=True, eq=False)
class Novelty:
    """Takes [Q, D] features to the share of the classes' own photos that are nearer to a class.

    Own photos are stood for by the support, each while it is held out. An image that is alone in
    its class is then measured against the other classes, so with one shot the share is too low.
    """

    features: np.ndarray
    labels: np.ndarray

    def __call__(self, features: np.ndarray) -> np.ndarray:
        return self.at(self.distances(features))

    def at(self, cosine_distances: np.ndarray) -> np.ndarray:
        """The novelty of photos that are so far from their nearest class."""
        distances, own = np.log(cosine_distances), self._own_log_distances
        spread, last = max(float(own.std()), _LEAST_SPREAD), 1 / (len(own) + 1)
        shares = np.interp(distances, own, np.linspace(last, 1 - last, len(own)))
        # Past the support's range, the share goes on smoothly towards 0 and 1.
        below, above = (x.clip(min=0) / spread for x in (own[0] - distances, distances - own[-1]))
        return shares + last / (1 + below) ** 2 - last / (1 + above) ** 2

    def distances(self, features: np.ndarray) -> np.ndarray:
        """The cosine distance to the nearest class."""
        return self._distance(features)

    @functools.cached_property
    def _distance(self) -> _Distance:
        return _Distance(self.features, self.labels)

    @functools.cached_property
    def _own_log_distances(self) -> np.ndarray:
        x, labels, folds = self.features, self.labels, assign_folds(self.labels)
        distances = [
            _Distance(x[folds != fold], labels[folds != fold])(x[folds == fold])
            for fold in np.unique(folds[folds >= 0])
        ]
        if (folds >= 0).sum() < _FEWEST_HELD_OUT:
            cosines = unit_rows(x[folds < 0]) @ unit_rows(class_means(unit_rows(x), labels)).T
            cosines[np.arange(len(cosines)), labels[folds < 0]] = -1
            distances.append(_to_nearest(cosines))
        return np.sort(np.log(np.concatenate(distances)))


def with_doubt(
    probabilities: np.ndarray, novelty: np.ndarray, distances: np.ndarray | float
) -> np.ndarray:
    """Allows for "none of these", by moving [Q, ways] probabilities towards equal ones.

    Args:
        distances: to the nearest class, as shares of the distance between unrelated photos.
    """
    equal = 1 / probabilities.shape[1]
    known = ((1 - novelty) / _DOUBTED_SHARE).clip(0, 1) ** _DOUBT_EXPONENT
    lead = (probabilities.max(axis=1) - equal).clip(min=1e-12)
    known = np.minimum(known, (np.interp(distances, _FAR, _HIGHEST) - equal) / lead)
    return equal + known[:, None] * (probabilities - equal)
