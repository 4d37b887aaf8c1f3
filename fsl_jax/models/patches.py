"""Convolution as one matrix product: the CPU's best for 1×1 kernels, RGB input and strides."""

import math

import jax
import jax.numpy as jnp
from jax import Array

_LEAST_GROUP_PIXELS = 2**13  # A kernel's gradient is summed in groups of at least this many.


def patch_conv(x: Array, kernel: Array, stride: int) -> Array:
    """Convolution of [N, H, W, C] with [k, k, C, K], for odd k, with k // 2 zeros on each side."""
    _, height, width, _ = x.shape
    size = len(kernel)
    halo = size // 2, size // 2
    x = jnp.pad(x, ((0, 0), halo, halo, (0, 0)))
    # With one axis at a time, most values are copied in runs, and not pixel by pixel.
    x = jnp.concatenate([x[:, :, j : j + width : stride] for j in range(size)], axis=-1)
    x = jnp.concatenate([x[:, i : i + height : stride] for i in range(size)], axis=-1)
    return _product(x, kernel.reshape(-1, kernel.shape[-1]))


@jax.custom_vjp
def _product(patches: Array, weights: Array) -> Array:
    return patches @ weights


def _backward(saved: tuple[Array, Array], dy: Array) -> tuple[Array, Array]:
    # For a single product over all pixels, XLA first writes a transposed copy of dy. Small groups
    # would cost more, because each writes a whole kernel, and XLA is slow to add those up.
    patches, weights = saved
    most_groups = max(math.prod(patches.shape[:-1]) // _LEAST_GROUP_PIXELS, 1)
    groups = math.gcd(len(patches), 2 ** int(math.log2(most_groups)))
    grouped = (a.reshape(groups, -1, a.shape[-1]) for a in (patches, dy))
    return dy @ weights.T, jnp.einsum("gtc,gtk->gck", *grouped).sum(axis=0)


_product.defvjp(lambda patches, weights: (patches @ weights, (patches, weights)), _backward)
