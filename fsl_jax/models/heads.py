"""What a network computes from its features, for the loss terms to read."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array, lax
from jax.nn import logsumexp

from fsl_jax.models.layers import BatchNorm, linear


class Head(nn.Module):
    """Hidden layers as wide as the feature, then a linear one."""

    outputs: int
    hidden_layers: int

    @nn.compact
    def __call__(self, x: Array, *, train: bool) -> Array:
        for number in range(1, self.hidden_layers + 1):
            x = linear(x, x.shape[-1], name=f"linear_{number}")
            x = nn.relu(BatchNorm(name=f"norm_{number}")(x, train=train))
        return linear(x, self.outputs, name="output")


class Classifier(nn.Module):
    """[N, D] features to the logits of the base classes.

    Attributes:
        transforms: if not 0, each class has an output for each transformation. The network may
            then give a turned image other features than the upright one, and has more classes to
            learn from. The logits of classes and of transformations are the marginals.
        cosine_scale: if given, a logit is this times the cosine between the feature and a weight
            vector. Episodes are solved on unit features, and this trains the same geometry.
    """

    classes: int
    transforms: int
    cosine_scale: float | None

    @nn.compact
    def __call__(self, features: Array) -> dict[str, Array]:
        outputs = self.classes * max(self.transforms, 1)
        if self.cosine_scale is None:
            logits = linear(features, outputs, name="output")
        else:
            shape = outputs, features.shape[-1]
            directions = self.param("directions", nn.initializers.normal(0.05), shape)
            logits = self.cosine_scale * unit(features.astype(jnp.float32)) @ unit(directions).T
        if not self.transforms:
            return {"class_logits": logits}
        pairs = logits.astype(jnp.float32).reshape(-1, self.classes, self.transforms)
        return {
            "joint_logits": logits,
            "class_logits": logsumexp(pairs, axis=2),
            "transform_logits": logsumexp(pairs, axis=1),
        }


def unit(x: Array) -> Array:
    """Scales the last axis to length 1. Zero stays zero, with a finite gradient."""
    return x * lax.rsqrt(jnp.maximum(jnp.sum(x * x, axis=-1, keepdims=True), 1e-24))
