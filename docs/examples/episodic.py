"""An episodic method: each batch is a task, whose queries go to the nearest mean of the support.

fsl-jax train --config=episodic.py:cifar_fs,small --workdir=runs/episodic
"""

import dataclasses

import jax.numpy as jnp
import optax

from fsl_jax.configs import rfs
from fsl_jax.methods.method import Term
from fsl_jax.methods.terms import TERMS


@dataclasses.dataclass(frozen=True)
class PrototypeTerm(Term):
    ways: int
    shots: int

    def __call__(self, context, state):
        features = context.outputs["features"][:, 0]
        features = features.reshape(self.ways, -1, features.shape[-1])  # The support is first.
        prototypes, queries = features[:, : self.shots].mean(axis=1), features[:, self.shots :]
        logits = -jnp.mean((queries[:, :, None] - prototypes) ** 2, axis=-1) * 10
        labels = jnp.broadcast_to(jnp.arange(self.ways)[:, None], logits.shape[:2])
        losses = optax.softmax_cross_entropy_with_integer_labels(logits, labels)
        return losses, state, {"accuracy": jnp.mean(logits.argmax(axis=-1) == labels)}


TERMS.add("prototypes", lambda config: PrototypeTerm(**config.episode))


def get_config(argument="cifar_fs"):
    c = rfs.get_config(argument)
    c.sampler = "episodes"
    c.episode.update(ways=8, shots=3)
    c.batch_size = 8 * (3 + 5)  # Each class has five queries.
    c.loss["class"] = 0.0
    with c.unlocked():
        c.loss.prototypes = 1.0
    return c
