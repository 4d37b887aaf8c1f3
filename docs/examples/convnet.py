"""A backbone without BatchNorm: four convolutions, each with GroupNorm.

fsl-jax train --config=convnet.py:cifar_fs,small --workdir=runs/convnet
fsl-jax evaluate --model=runs/convnet --plugin=convnet.py
"""

import flax.linen as nn

from fsl_jax.configs import rfs
from fsl_jax.models.backbones import BACKBONES
from fsl_jax.models.conv import Conv  # It is faster on the CPU than nn.Conv, which works too.


class ConvNet(nn.Module):
    """Its fields are its arguments. It takes each from `config.model`, if that has the key."""

    widths: tuple[int, ...] = (128, 128, 256, 256)
    groups: int = 4

    @nn.compact
    def __call__(self, x, *, train, step):
        for width in self.widths:
            x = nn.GroupNorm(self.groups, dtype=x.dtype)(Conv(width)(x))
            x = nn.avg_pool(nn.relu(x), (2, 2), strides=(2, 2))
        return x.mean(axis=(1, 2))


BACKBONES.add("convnet", ConvNet)


def get_config(argument="cifar_fs"):
    c = rfs.get_config(argument)
    c.model.backbone = "convnet"  # `model.widths` follows it, and `small` scales them.
    with c.unlocked():
        c.model.groups = 2  # Now --config.model.groups=N works too.
    return c
