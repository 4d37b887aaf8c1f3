"""What most classifiers start from. A label of -1 marks padding."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array


def unit_rows(x: np.ndarray) -> np.ndarray:
    """Scales each row to length 1, on the host."""
    return x / np.linalg.norm(x, axis=1, keepdims=True).clip(min=1e-12)


def class_means(support: Array, labels: Array, ways: int) -> Array:
    counts = jax.ops.segment_sum(jnp.ones(len(labels)), labels, ways)
    return jax.ops.segment_sum(support, labels, ways) / counts.clip(min=1)[:, None]


def mask_absent(labels: Array, ways: int) -> Array:
    """A term for the logits: 0 for a class that has examples, and otherwise -inf."""
    return jnp.where((labels[:, None] == jnp.arange(ways)).any(axis=0), 0, -jnp.inf)
