"""A backbone that compiles in a fraction of ResNet-12's time, for tests of what lies around it."""

import flax.linen as nn
import jax.numpy as jnp

from fsl_jax.models.backbones import BACKBONES
from fsl_jax.models.backbones.resnet12 import Block, ResNet12
from fsl_jax.models.dropout import drop_block


class Shallow(ResNet12):
    """Only the last block, with its BatchNorm and its rising DropBlock rate."""

    @nn.compact
    def __call__(self, x, *, train, step):
        x = Block(self.widths[-1], name="block_4")(nn.avg_pool(x, (2, 2), (2, 2)), train)
        if train and self.drop_rate:
            rate = self.drop_rate * jnp.minimum(step / self.dropblock_ramp_steps, 1)
            x = drop_block(self.make_rng("dropout"), x, rate=rate, block=2)
        return x.mean(axis=(1, 2))


BACKBONES.add("shallow", Shallow)
