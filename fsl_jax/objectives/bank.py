"""IER's memory bank: a plain [images, D] array, a running mean of each image's embedding."""

import jax
import jax.numpy as jnp
from jax import Array


def unit(x: Array) -> Array:
    """Scales the last axis to length 1. Zero stays zero, with a finite gradient."""
    return x * jax.lax.rsqrt(jnp.maximum(jnp.sum(x * x, axis=-1, keepdims=True), 1e-24))


def new_bank(key: Array, rows: int, dimensions: int) -> Array:
    return unit(jax.random.normal(key, (rows, dimensions)))


def read_bank(bank: Array, rows: Array) -> Array:
    return unit(bank[rows])


def update_bank(bank: Array, rows: Array, embeddings: Array, *, momentum: float) -> Array:
    """Moves distinct `rows` towards `embeddings`, which the authors' code does not normalise."""
    return bank.at[rows].set(momentum * bank[rows] + (1 - momentum) * embeddings)
