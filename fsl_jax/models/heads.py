"""What a network computes from its features, for the loss terms to read."""

import dataclasses

import flax.linen as nn
import jax.numpy as jnp
from jax import Array, lax
from jax.nn import logsumexp

from fsl_jax.models.layers import BatchNorm, linear


@dataclasses.dataclass(frozen=True)
class HeadSpec:
    """A head, as plain values, so that a saved model opens without the loss that trained it.

    Attributes:
        outputs: the width of its output.
        hidden_layers: each is linear and as wide as the feature, with BatchNorm and a ReLU.
        cosine_scale: if given, an output is this times the cosine between its input and a weight
            vector. Episodes are solved on unit features, and this trains the same geometry.
        transforms: if not 0, each output is split into a logit for each transformation. The network
            may then give a turned image other features than the upright one, and has more classes
            to learn from. The head's output is the marginal, and `NAME_joint` has the pairs.
    """

    outputs: int
    hidden_layers: int = 0
    cosine_scale: float | None = None
    transforms: int = 0


class Head(nn.Module):
    """[N, D] features to [N, outputs], and with `transforms` to [N, outputs, transforms] too."""

    spec: HeadSpec

    @nn.compact
    def __call__(self, x: Array, *, train: bool = False) -> tuple[Array, Array | None]:
        spec = self.spec
        for number in range(1, spec.hidden_layers + 1):
            x = linear(x, x.shape[-1], name=f"linear_{number}")
            x = nn.relu(BatchNorm(name=f"norm_{number}")(x, train=train))
        width = spec.outputs * max(spec.transforms, 1)
        if spec.cosine_scale is None:
            x = linear(x, width, name="output")
        else:
            shape = width, x.shape[-1]
            directions = self.param("directions", nn.initializers.normal(0.05), shape)
            x = spec.cosine_scale * unit(x.astype(jnp.float32)) @ unit(directions).T
        if not spec.transforms:
            return x, None
        pairs = x.astype(jnp.float32).reshape(-1, spec.outputs, spec.transforms)
        return logsumexp(pairs, axis=2), pairs


def unit(x: Array) -> Array:
    """Scales the last axis to length 1. Zero stays zero, with a finite gradient."""
    return x * lax.rsqrt(jnp.maximum(jnp.sum(x * x, axis=-1, keepdims=True), 1e-24))
