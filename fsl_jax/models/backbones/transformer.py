"""The transformer's layers, which the image tower and the text tower share.

Tokens are always float32. A module's `dtype` is that of the operands of its matrix products.
"""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array


def _product(a: Array, b: Array, dtype: jnp.dtype) -> Array:
    return jnp.matmul(a.astype(dtype), b.astype(dtype), preferred_element_type=jnp.float32)


class Linear(nn.Module):
    outputs: int
    dtype: jnp.dtype

    @nn.compact
    def __call__(self, x: Array) -> Array:
        kernel = self.param("kernel", nn.initializers.normal(0.02), (x.shape[-1], self.outputs))
        bias = self.param("bias", nn.initializers.zeros, (self.outputs,))
        # XLA's fast CPU routines take only two-dimensional products.
        y = _product(x.reshape(-1, x.shape[-1]), kernel, self.dtype) + bias
        return y.reshape(*x.shape[:-1], self.outputs)


def layer_norm(x: Array, epsilon: float, name: str) -> Array:
    # A few tokens have huge values, for which Flax's default formula loses the variance's digits.
    return nn.LayerNorm(epsilon, use_fast_variance=False, name=name)(x)


class Layer(nn.Module):
    """The sizes of a layer, and the two halves that each kind of layer is made of."""

    attention_heads: int
    mlp_width: int
    epsilon: float
    tanh_gelu: bool
    dtype: jnp.dtype

    @nn.nowrap
    def attend(self, queries: Array, tokens: Array) -> Array:
        """What [N, Q, D] queries read from [N, T, D] tokens."""
        (count, _, width), heads = tokens.shape, self.attention_heads

        def by_head(x: Array, name: str) -> Array:
            """Images and heads share the first axis, which a CPU multiplies faster than two."""
            y = Linear(width, self.dtype, name=name)(x).reshape(count, -1, heads, width // heads)
            return y.swapaxes(1, 2).reshape(count * heads, -1, width // heads)

        q, k, v = by_head(queries, "query"), by_head(tokens, "key"), by_head(tokens, "value")
        # On a CPU this is a tenth faster than `jax.nn.dot_product_attention`, over a whole layer.
        scores = _product(q * q.shape[-1] ** -0.5, k.swapaxes(1, 2), self.dtype)
        read = _product(jax.nn.softmax(scores), v, self.dtype).reshape(count, heads, *q.shape[1:])
        return Linear(width, self.dtype, name="output")(read.swapaxes(1, 2).reshape(queries.shape))

    @nn.nowrap
    def mlp(self, x: Array) -> Array:
        y = Linear(self.mlp_width, self.dtype, name="up")(layer_norm(x, self.epsilon, "norm_2"))
        # JAX's exact GELU goes through erfc, which is slower than erf.
        y = nn.gelu(y) if self.tanh_gelu else y * (1 + jax.lax.erf(y * 0.5**0.5)) / 2
        return Linear(x.shape[-1], self.dtype, name="down")(y)


class Block(Layer):
    """Attention and an MLP, each after a LayerNorm and before a learnt scale."""

    @nn.compact
    def __call__(self, x: Array, kept: slice = slice(None)) -> Array:
        """The new values of the `kept` ones among [N, T, D] tokens."""
        normalised = layer_norm(x, self.epsilon, "norm_1")
        scales = [self.param(f"scale_{n}", nn.initializers.ones, x.shape[-1:]) for n in (1, 2)]
        x = x[:, kept] + scales[0] * self.attend(normalised[:, kept], normalised)
        return x + scales[1] * self.mlp(x)


class AttentionPool(Layer):
    """SigLIP's head: one learnt query reads [N, T, D] tokens into [N, D]."""

    @nn.compact
    def __call__(self, tokens: Array) -> Array:
        probe = self.param("probe", nn.initializers.normal(0.02), tokens.shape[-1:])
        x = self.attend(jnp.broadcast_to(probe, tokens[:, :1].shape), tokens)
        return (x + self.mlp(x))[:, 0]


def run_blocks(x: Array, depth: int, kept: slice, *, remat: bool = False, **sizes: Any) -> Array:
    """The layers `blocks`, `last_block` and `norm` of the module that calls it.

    All blocks but the last have their weights stacked, so that one is traced and compiled. The last
    computes only the `kept` tokens.
    """

    def step(block: Block, x: Array) -> tuple[Array, None]:
        return block(x), None

    scanned = nn.scan(
        nn.remat(step, prevent_cse=False) if remat else step,
        variable_axes={"params": 0},
        split_rngs={"params": True},
        length=depth - 1,
        # A GPU would wait for the host at each turn of a loop.
        unroll=depth if jax.default_backend() == "gpu" else 1,
        check_constancy_invariants=False,  # The check would trace the block once more.
    )
    if depth > 1:
        x, _ = scanned(Block(**sizes, name="blocks"), x)
    last = Block(**sizes, name="last_block")
    return layer_norm(last(x, kept), last.epsilon, "norm")
