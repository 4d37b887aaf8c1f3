"""The ResNet-12 of RFS, IER and OSD."""

import functools

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from fsl_jax.models.dropout import drop_block, dropout
from fsl_jax.models.layers import conv_norm, max_pool, recomputed

_SLOPE = 0.1


class Block(nn.Module):
    """Three convolutions and a shortcut, then pooling to half the side."""

    width: int

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        layer = functools.partial(conv_norm, train=train)
        y = nn.leaky_relu(layer(x, self.width, 3, "1"), _SLOPE)
        y = nn.leaky_relu(layer(y, self.width, 3, "2"), _SLOPE)
        y = layer(y, self.width, 3, "3") + layer(x, self.width, 1, "shortcut")
        # The papers activate and then pool. This order gives the same on a quarter of the values.
        return nn.leaky_relu(max_pool(y), _SLOPE)


class ResNet12(nn.Module):
    """[N, H, W, 3] images, at least 16 px a side, to [N, widths[-1]] features."""

    widths: tuple[int, ...] = (64, 160, 320, 640)
    drop_rate: float = 0.1
    dropblock_ramp_steps: int = 40_000  # DropBlock's rate rises from 0 over so many steps.
    remat: bool = False

    @nn.compact
    def __call__(self, x: Array, *, train: bool, step: Array | int) -> Array:
        block = max(x.shape[1] // 16, 1)  # 2 at 32 px and 5 at 84 px, as in the authors' code.
        ramp = jnp.minimum(step / self.dropblock_ramp_steps, 1)
        for number, width in enumerate(self.widths, start=1):
            x = recomputed(Block, self.remat)(width, name=f"block_{number}")(x, train)
            if train and self.drop_rate:
                key = self.make_rng("dropout")
                if number <= 2:
                    x = dropout(key, x, rate=self.drop_rate)
                else:
                    x = drop_block(key, x, rate=self.drop_rate * ramp, block=block)
        return x.mean(axis=(1, 2))
