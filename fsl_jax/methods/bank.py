"""IER's memory bank: a plain [images, D] array, a running mean of each image's embedding."""

import jax
from jax import Array

from fsl_jax.models.heads import unit


def new_bank(key: Array, rows: int, dimensions: int) -> Array:
    return unit(jax.random.normal(key, (rows, dimensions)))


def read_bank(bank: Array, rows: Array) -> Array:
    return unit(bank[rows])


def update_bank(bank: Array, rows: Array, embeddings: Array, *, momentum: float) -> Array:
    """Moves distinct `rows` towards `embeddings`, which the authors' code does not normalise."""
    return bank.at[rows].set(momentum * bank[rows] + (1 - momentum) * embeddings)
