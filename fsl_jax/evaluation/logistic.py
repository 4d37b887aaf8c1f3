"""Multinomial logistic regression, written so that `vmap` solves many episodes at once."""

import jax
import jax.numpy as jnp
from jax import Array, lax

_TOLERANCE = 1e-5
_MAX_ITERATIONS = 5000


def logistic_regression(
    support: Array, labels: Array, query: Array, *, ways: int, c: float
) -> Array:
    """Logits [Q, ways] at the minimum of ½‖W‖² + c·Σ cross-entropy, with a free intercept.

    Args:
        support: [N, D] features.
        labels: [N] their classes, or -1 for padding. A class without examples is never chosen.
        query: [Q, D] features.
    """
    # The intercept absorbs a shift, and without their common direction the features make a far
    # better conditioned problem.
    real = labels[:, None] >= 0
    centre = support.mean(axis=0, where=real)
    x = jnp.where(real, support - centre, 0)
    with jax.default_matmul_precision("highest"):
        dual, intercept = _solve(x, jax.nn.one_hot(labels, ways, axis=0), c)
        return (query - centre) @ (dual @ x).T + intercept.T


def _solve(x: Array, targets: Array, c: float) -> tuple[Array, Array]:
    """Runs Nesterov's method on W = dual·x, which has an unknown per example, not per feature.

    `targets` and `dual` are [ways, N]: the long axis comes last, where it is vectorised.
    """
    count, width = x.shape
    use_gram = count <= width
    gram = x @ x.T if use_gram else x.T @ x  # Both have the same norm, so take the smaller.
    # Softmax's curvature is at most ½, and the Frobenius norm bounds the largest eigenvalue.
    smoothness = 1 + c * jnp.linalg.norm(gram) / 2
    momentum = (jnp.sqrt(smoothness) - 1) / (jnp.sqrt(smoothness) + 1)

    real, absent = targets.sum(axis=0), jnp.where(targets.any(axis=1, keepdims=True), 0, -jnp.inf)

    def iterate(carry: tuple) -> tuple:
        iteration, _, previous, (dual, intercept) = carry
        logits = (dual @ gram if use_gram else dual @ x @ x.T) + intercept
        error = real * jax.nn.softmax(logits + absent, axis=0) - targets
        gradient, drift = dual + c * error, error.sum(axis=1, keepdims=True) / real.sum()
        point = dual - gradient / smoothness, intercept - 2 * drift
        ahead = jax.tree.map(lambda new, old: new + momentum * (new - old), point, previous)
        residual = jnp.maximum(jnp.abs(gradient).max() / c, jnp.abs(drift).max())
        return iteration + 1, residual, point, ahead

    start = jnp.zeros_like(targets), jnp.zeros_like(targets[:, :1])
    _, _, (dual, intercept), _ = lax.while_loop(
        lambda carry: (carry[0] < _MAX_ITERATIONS) & (carry[1] > _TOLERANCE),
        iterate,
        (0, jnp.inf, start, start),
    )
    return dual, intercept + absent
