"""A loss with its own head and state: RFS, and a pull toward each class's running centre.

fsl-jax train --config=center_loss.py:cifar_fs,small --workdir=runs/center
"""

import dataclasses

import jax.numpy as jnp

from fsl_jax.configs import rfs
from fsl_jax.methods.method import Term
from fsl_jax.methods.terms import TERMS
from fsl_jax.models.heads import HeadSpec, unit


@dataclasses.dataclass(frozen=True)
class CenterTerm(Term):
    dimensions: int
    rate: float

    def heads(self, classes, transforms):
        return {"center_head": HeadSpec(self.dimensions, hidden_layers=1)}

    def init(self, key, data):
        return jnp.zeros((len(data.classes), self.dimensions))

    def __call__(self, context, centers):
        embeddings = unit(context.outputs["center_head"])  # [images, copies, dimensions]
        labels = context.batch.labels
        offsets = embeddings - centers[labels, None]
        centers = centers.at[labels].add(self.rate * offsets.mean(axis=1))
        metrics = {"norm": jnp.linalg.norm(centers, axis=-1).mean()}
        return jnp.sum(offsets**2, axis=-1), centers, metrics


TERMS.add("center", lambda config: CenterTerm(**config.center))


def get_config(argument="cifar_fs"):
    c = rfs.get_config(argument)
    with c.unlocked():
        c.loss.center = 0.1
        c.center = {"dimensions": 32, "rate": 0.05}
    return c
