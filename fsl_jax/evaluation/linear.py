"""The linear classifiers that have a closed form. classifiers.py describes their arguments."""

import jax
import jax.numpy as jnp
from jax import Array

from fsl_jax.evaluation.means import class_means, mask_absent

SHRINKAGE = 0.3  # What LDA adds to the diagonal of the scatter of unit features.
_PENALTY = 0.3  # Ridge regression's weight of the squared norm.


def ridge(support: Array, labels: Array, query: Array, *, ways: int) -> Array:
    """Least squares onto one-hot labels (Bertinetto et al., 2019). Each class weighs the same."""
    targets = jax.nn.one_hot(labels, ways)
    counts = targets.sum(axis=0)
    roots = jnp.sqrt(targets @ (counts.mean(where=counts > 0) / counts.clip(min=1)))[:, None]
    return query @ _ridge(roots * support, roots * targets, _PENALTY) + mask_absent(labels, ways)


def lda(support: Array, labels: Array, query: Array, *, ways: int) -> Array:
    """Linear discriminant analysis with shrinkage, by angle: `cosine` after whitening.

    The mean of a few shots is longer than that of many, so by distance, the classes with more shots
    would win. With one shot of each class there is no scatter, and this is `cosine`.
    """
    means = class_means(support, labels, ways)
    residuals = jnp.where(labels[:, None] >= 0, support - means[labels], 0)
    # By Woodbury's identity, this is the shrinkage times the inverse scatter, times the means.
    weights = means.T - _ridge(residuals, residuals @ means.T, SHRINKAGE)
    lengths = jnp.sqrt((means.T * weights).sum(axis=0).clip(min=1e-12))
    return query @ (weights / lengths) + mask_absent(labels, ways)


def _ridge(x: Array, y: Array, penalty: float) -> Array:
    """(xᵀx + penalty·I)⁻¹ xᵀy, by the smaller of the two systems that give it."""
    count, width = x.shape
    if count <= width:
        return x.T @ jnp.linalg.solve(x @ x.T + penalty * jnp.eye(count), y)
    return jnp.linalg.solve(x.T @ x + penalty * jnp.eye(width), x.T @ y)
