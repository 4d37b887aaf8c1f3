"""Dropout and DropBlock (Ghiasi et al., 2018)."""

import math

import jax
import jax.numpy as jnp
from jax import Array, lax


def coin_flips(key: Array, chance: Array | float, shape: tuple[int, ...]) -> Array:
    """Like `jax.random.bernoulli`, but by a hash of each position that fuses into its user.

    Threefry's 20 rounds for every activation would take a tenth of a narrow network's step.
    """
    bits = lax.iota(jnp.uint32, math.prod(shape)).reshape(shape)
    for word in jax.random.bits(key, (2,)):  # Two keyed rounds of MurmurHash3's finaliser.
        bits ^= word
        bits = (bits ^ (bits >> 16)) * jnp.uint32(0x85EBCA6B)
        bits = (bits ^ (bits >> 13)) * jnp.uint32(0xC2B2AE35)
    return (bits >> 8).astype(jnp.float32) < chance * 2**24


def dropout(key: Array, x: Array, *, rate: float) -> Array:
    """Zeroes each value with probability `rate`, and scales the rest to keep the mean."""
    return jnp.where(coin_flips(key, rate, x.shape), 0, x / (1 - rate))


def drop_block(key: Array, x: Array, *, rate: Array | float, block: int) -> Array:
    """Zeroes whole `block`×`block` squares in each channel of [N, H, W, C], about `rate` of it."""
    n, height, width, channels = x.shape
    block = min(block, height, width)
    rows, columns = height - block + 1, width - block + 1  # Where a block fits.
    seed_rate = rate * height * width / (block**2 * rows * columns)
    seeds = coin_flips(key, seed_rate, (n, rows, columns, channels))
    grow = (block - 1, block - 1)
    dropped = lax.reduce_window(
        seeds, False, lax.bitwise_or, (1, block, block, 1), (1,) * 4, ((0, 0), grow, grow, (0, 0))
    )
    scale = x.size / jnp.maximum(jnp.sum(~dropped), 1)
    return jnp.where(dropped, 0, x * scale).astype(x.dtype)
