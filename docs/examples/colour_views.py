"""A view set with another optimiser: name how an image's colour channels were rotated, by Lion.

fsl-jax train --config=colour_views.py:cifar_fs,small --workdir=runs/colour
"""

import jax
import jax.numpy as jnp
import optax

from fsl_jax.configs import pretext
from fsl_jax.methods.optimizers import OPTIMIZERS
from fsl_jax.methods.views.sets import VIEW_SETS


class RotatedChannels:
    copies = labels = 3  # They are RGB, BRG and GBR.
    class_copies = slice(0, 1)  # The class loss sees only the true colours.
    labelled_copies = slice(None)

    def __call__(self, key, images, augment):
        pixels = jax.vmap(augment)(jax.random.split(key, len(images)), images)
        copies = jnp.stack([jnp.roll(pixels, shift, axis=-1) for shift in range(3)], axis=1)
        return copies, jnp.broadcast_to(jnp.arange(3), copies.shape[:2])


def lion(settings, schedule):
    return optax.lion(schedule, b1=settings.momentum, weight_decay=settings.weight_decay)


VIEW_SETS.add("channels", RotatedChannels())
OPTIMIZERS.add("lion", lion)


def get_config(argument="cifar_fs"):
    c = pretext.get_config(argument)
    c.views = "channels"
    c.optimizer.update(name="lion", learning_rate=3e-4, weight_decay=0.1, schedule="cosine")
    return c
