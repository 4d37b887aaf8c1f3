"""The wide residual network of depth 28 (Zagoruyko and Komodakis, 2016)."""

import flax.linen as nn
from jax import Array

from fsl_jax.models.conv import Conv
from fsl_jax.models.dropout import dropout
from fsl_jax.models.layers import BatchNorm, recomputed


class Block(nn.Module):
    """Two convolutions, each after its activation, with dropout before the second."""

    width: int
    stride: int
    drop_rate: float

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        activated = nn.relu(BatchNorm(name="norm_1")(x, train=train))
        y = Conv(self.width, 3, self.stride, name="conv_1")(activated)
        y = nn.relu(BatchNorm(name="norm_2")(y, train=train))
        if train and self.drop_rate:
            y = dropout(self.make_rng("dropout"), y, rate=self.drop_rate)
        y = Conv(self.width, name="conv_2")(y)
        if y.shape != x.shape or self.stride > 1:
            x = Conv(self.width, 1, self.stride, name="conv_shortcut")(activated)
        return x + y


class WideResNet28(nn.Module):
    """[N, H, W, 3] images to features. The widths are the stem's and the three stages'."""

    widths: tuple[int, ...] = (16, 160, 320, 640)
    drop_rate: float = 0.3
    remat: bool = False

    @nn.compact
    def __call__(self, x: Array, *, train: bool, step: Array | int) -> Array:
        x = Conv(self.widths[0], name="conv_stem")(x)
        block = recomputed(Block, self.remat)
        for stage, width in enumerate(self.widths[1:], start=1):
            for number in range(1, 5):
                stride = 2 if stage > 1 and number == 1 else 1
                x = block(width, stride, self.drop_rate, name=f"block_{stage}_{number}")(x, train)
        return nn.relu(BatchNorm(name="norm_end")(x, train=train)).mean(axis=(1, 2))
