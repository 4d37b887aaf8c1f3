"""The standard ResNets (He et al., 2016). The papers use ResNet-18 for Meta-Dataset."""

import functools
from typing import ClassVar

import flax.linen as nn
from jax import Array

from fsl_jax.models.dropout import dropout
from fsl_jax.models.layers import conv_norm, recomputed


class Block(nn.Module):
    """Two 3×3 convolutions, or a bottleneck around one, which has the stride as in timm."""

    width: int
    stride: int
    bottleneck: bool

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        layer, narrow = functools.partial(conv_norm, train=train), max(self.width // 4, 1)
        if self.bottleneck:
            y = nn.relu(layer(x, narrow, 1, "1"))
            y = nn.relu(layer(y, narrow, 3, "2", stride=self.stride))
            y = layer(y, self.width, 1, "3")
        else:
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
    depths: ClassVar = 2, 2, 2, 2
    bottleneck: ClassVar = False

    @nn.compact
    def __call__(self, x: Array, *, train: bool, step: Array | int) -> Array:
        stem = max(self.widths[0] // 4, 1) if self.bottleneck else self.widths[0]
        x = nn.relu(conv_norm(x, stem, 7, "stem", train=train, stride=2))
        x = nn.max_pool(x, (3, 3), (2, 2), ((1, 1), (1, 1)))
        block = recomputed(Block, self.remat)
        for stage, (width, depth) in enumerate(zip(self.widths, self.depths, strict=True), start=1):
            for number in range(1, depth + 1):
                stride = 2 if stage > 1 and number == 1 else 1
                x = block(width, stride, self.bottleneck, name=f"block_{stage}_{number}")(x, train)
        x = x.mean(axis=(1, 2))
        if train and self.drop_rate:
            x = dropout(self.make_rng("dropout"), x, rate=self.drop_rate)
        return x


class ResNet50(ResNet18):
    widths: tuple[int, ...] = (256, 512, 1024, 2048)
    depths: ClassVar = 3, 4, 6, 3
    bottleneck: ClassVar = True
