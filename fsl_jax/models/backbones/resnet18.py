"""The standard ResNet-18 (He et al., 2016), which the papers use for Meta-Dataset."""

import functools

import flax.linen as nn
from jax import Array

from fsl_jax.models.dropout import dropout
from fsl_jax.models.layers import conv_norm, recomputed


def stem(x: Array, width: int, *, train: bool) -> Array:
    """The first layers, which shrink an image to a quarter of its side."""
    x = nn.relu(conv_norm(x, width, 7, "stem", train=train, stride=2))
    return nn.max_pool(x, (3, 3), (2, 2), ((1, 1), (1, 1)))


class Block(nn.Module):
    width: int
    stride: int

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        layer = functools.partial(conv_norm, train=train)
        y = nn.relu(layer(x, self.width, 3, "1", stride=self.stride))
        y = layer(y, self.width, 3, "2")
        if y.shape != x.shape or self.stride > 1:
            x = layer(x, self.width, 1, "shortcut", stride=self.stride)
        return nn.relu(x + y)


class ResNet18(nn.Module):
    """[N, H, W, 3] images to [N, widths[-1]] features, which `drop_rate` applies to."""

    widths: tuple[int, ...] = (64, 128, 256, 512)
    drop_rate: float = 0.0
    remat: bool = False

    @nn.compact
    def __call__(self, x: Array, *, train: bool, step: Array | int) -> Array:
        x = stem(x, self.widths[0], train=train)
        block = recomputed(Block, self.remat)
        for stage, width in enumerate(self.widths, start=1):
            x = block(width, 1 if stage == 1 else 2, name=f"block_{stage}_1")(x, train)
            x = block(width, 1, name=f"block_{stage}_2")(x, train)
        x = x.mean(axis=(1, 2))
        if train and self.drop_rate:
            x = dropout(self.make_rng("dropout"), x, rate=self.drop_rate)
        return x
