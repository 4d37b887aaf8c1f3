"""Layers with PyTorch's conventions, which the papers' results rest on."""

import math
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from fsl_jax.models.conv import Conv


class BatchNorm(nn.Module):
    """BatchNorm over all but the last axis, with float32 statistics.

    Unlike Flax's, it keeps the unbiased running variance, and it is a single multiply-add per
    value, so the gradient needs no centred or normalised copy of the input.
    """

    momentum: float = 0.9
    epsilon: float = 1e-5

    @nn.compact
    def __call__(self, x: Array, *, train: bool) -> Array:
        shape, axes = x.shape[-1:], tuple(range(x.ndim - 1))
        scale = self.param("scale", nn.initializers.ones, shape)
        bias = self.param("bias", nn.initializers.zeros, shape)
        running_mean = self.variable("batch_stats", "mean", jnp.zeros, shape)
        running_var = self.variable("batch_stats", "var", jnp.ones, shape)
        wide = x.astype(jnp.float32)
        if train:
            mean = wide.mean(axes)
            # The gradient of `maximum` tests for equality, which is unreliable on a GPU.
            var = nn.relu((wide * wide).mean(axes) - mean * mean)
            count = math.prod(x.shape[:-1])
            running_mean.value += (1 - self.momentum) * (mean - running_mean.value)
            unbiased = var * (count / max(count - 1, 1))
            running_var.value += (1 - self.momentum) * (unbiased - running_var.value)
        else:
            mean, var = running_mean.value, running_var.value
        gain = scale * jax.lax.rsqrt(var + self.epsilon)
        return (wide * gain + (bias - mean * gain)).astype(x.dtype)


def conv_norm(x: Array, width: int, size: int, name: str, *, train: bool, stride: int = 1) -> Array:
    """The layers `conv_NAME` and `norm_NAME` of the module that calls it."""
    x = Conv(width, size, stride, name=f"conv_{name}")(x)
    return BatchNorm(name=f"norm_{name}")(x, train=train)


def recomputed(block: type[nn.Module], remat: bool) -> Any:
    """With `remat`, a `block(x, train)` that keeps only its input for the gradient."""
    return nn.remat(block, static_argnums=(2,)) if remat else block


def linear(x: Array, features: int, *, name: str) -> Array:
    """A linear layer whose weights and biases start uniform in ±1/√fan-in."""
    bound = x.shape[-1] ** -0.5

    def init(key: Array, shape: tuple[int, ...], dtype: jnp.dtype) -> Array:
        return jax.random.uniform(key, shape, dtype, -bound, bound)

    return nn.Dense(features, dtype=x.dtype, kernel_init=init, bias_init=init, name=name)(x)


def max_pool(x: Array) -> Array:
    """2×2 max pooling of [N, H, W, C]; an odd last row or column is dropped."""
    n, height, width, channels = x.shape
    x = x[:, : height // 2 * 2, : width // 2 * 2]
    return _window_max(x.reshape(n, height // 2, 2, width // 2, 2, channels))


# The gradient goes to the first maximum alone, as in PyTorch. Remembering that corner in a byte
# is cheaper than keeping the whole input to search it again.
@jax.custom_vjp
def _window_max(windows: Array) -> Array:
    return _window_max_forward(windows)[0]


def _window_max_forward(windows: Array) -> tuple[Array, Array]:
    a, b, c, d = (windows[:, :, row, :, column] for row in (0, 1) for column in (0, 1))
    best = jnp.maximum(jnp.maximum(a, b), jnp.maximum(c, d))
    corner = jax.lax.platform_dependent(
        a, b, c, d, best, cpu=_corner_by_equality, default=_corner_by_order
    )
    # Without the barrier, XLA puts off finding the corner, and reads the input again for it.
    return jax.lax.optimization_barrier((best, corner.astype(jnp.int8)))


def _corner_by_order(a: Array, b: Array, c: Array, d: Array, best: Array) -> Array:
    """Ignores `best`: a GPU may compute a value twice, and the two need not be equal."""
    top = jnp.maximum(a, b) >= jnp.maximum(c, d)
    return jnp.where(top, jnp.where(a >= b, 0, 1), jnp.where(c >= d, 2, 3))


def _corner_by_equality(a: Array, b: Array, c: Array, d: Array, best: Array) -> Array:
    """The same corner, which a CPU finds sooner in this way."""
    return jnp.where(a == best, 0, jnp.where(b == best, 1, jnp.where(c == best, 2, 3)))


def _window_max_backward(corner: Array, gradient: Array) -> tuple[Array]:
    chosen = corner[:, :, None, :, None] == np.arange(4, dtype=np.int8).reshape(2, 1, 2, 1)
    return (jnp.where(chosen, gradient[:, :, None, :, None], 0),)


_window_max.defvjp(_window_max_forward, _window_max_backward)
