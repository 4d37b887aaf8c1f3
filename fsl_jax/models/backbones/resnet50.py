"""The standard ResNet-50 (He et al., 2016), with the stride on the 3×3 convolution as in timm."""

import functools

import flax.linen as nn
from jax import Array

from fsl_jax.models.backbones.resnet18 import stem
from fsl_jax.models.dropout import dropout
from fsl_jax.models.layers import conv_norm, recomputed

_DEPTHS = 3, 4, 6, 3


class Bottleneck(nn.Module):
    width: int
    stride: int

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        layer, narrow = functools.partial(conv_norm, train=train), max(self.width // 4, 1)
        y = nn.relu(layer(x, narrow, 1, "1"))
        y = nn.relu(layer(y, narrow, 3, "2", stride=self.stride))
        y = layer(y, self.width, 1, "3")
        if y.shape != x.shape or self.stride > 1:
            x = layer(x, self.width, 1, "shortcut", stride=self.stride)
        return nn.relu(x + y)


class ResNet50(nn.Module):
    """[N, H, W, 3] images to [N, widths[-1]] features, which `drop_rate` applies to."""

    widths: tuple[int, ...] = (256, 512, 1024, 2048)
    drop_rate: float = 0.0
    remat: bool = False

    @nn.compact
    def __call__(self, x: Array, *, train: bool, step: Array | int) -> Array:
        x = stem(x, max(self.widths[0] // 4, 1), train=train)
        block = recomputed(Bottleneck, self.remat)
        for stage, (width, depth) in enumerate(zip(self.widths, _DEPTHS, strict=True), start=1):
            for number in range(1, depth + 1):
                stride = 2 if stage > 1 and number == 1 else 1
                x = block(width, stride, name=f"block_{stage}_{number}")(x, train)
        x = x.mean(axis=(1, 2))
        if train and self.drop_rate:
            x = dropout(self.make_rng("dropout"), x, rate=self.drop_rate)
        return x
