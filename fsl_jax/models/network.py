"""A backbone with the heads that its loss terms read."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.core import FrozenDict
from jax import Array

from fsl_jax import devices
from fsl_jax.models.backbones import BACKBONES, describe_backbone
from fsl_jax.models.backbones.vit import VisionTransformer
from fsl_jax.models.heads import Head, HeadSpec

Variables = dict[str, Any]  # Flax's collections: "params", and others such as "batch_stats".
Outputs = dict[str, Array]


class Network(nn.Module):
    """Normalised images [..., H, W, 3] to float32 outputs: `features`, and each head's by name."""

    backbone: nn.Module
    heads: Mapping[str, HeadSpec]
    dtype: str = "float32"
    frozen_statistics: bool = False  # Whether the backbone stays in inference mode as it trains.

    def __post_init__(self) -> None:
        self.heads = FrozenDict(self.heads)  # jit needs to hash the network.
        super().__post_init__()

    @nn.compact
    def __call__(self, images: Array, *, train: bool = False, step: Array | int = 0) -> Outputs:
        flat = images.reshape(-1, *images.shape[-3:]).astype(self.dtype)
        adapts = train and not self.frozen_statistics
        outputs = {"features": self.backbone(flat, train=adapts, step=step)}
        for name, spec in self.heads.items():
            outputs[name], pairs = Head(spec, name=name)(outputs["features"], train=train)
            if pairs is not None:
                outputs[f"{name}_joint"] = pairs
        return {
            name: value.reshape(*images.shape[:-3], *value.shape[1:]).astype(jnp.float32)
            for name, value in outputs.items()
        }

    @nn.nowrap
    def training_pass(
        self, variables: Variables, images: Array, *, key: Array, step: Array
    ) -> tuple[Outputs, Variables]:
        """The outputs in training mode, and the new values of all collections but `params`."""
        mutable = [name for name in variables if name != "params"]
        result: Any = self.apply(
            variables, images, train=True, step=step, rngs={"dropout": key}, mutable=mutable
        )
        return result

    @nn.nowrap
    def shapes(self, side: int) -> tuple[Outputs, Variables]:
        """The shapes of the outputs and the variables for one image. Nothing is computed."""
        image = jax.ShapeDtypeStruct((1, side, side, 3), jnp.float32)
        return jax.eval_shape(lambda x: self.init_with_output(jax.random.key(0), x), image)


def describe_network(network: Network) -> dict[str, Any]:
    """The `architecture` of a `model.json`."""
    heads = {name: dataclasses.asdict(spec) for name, spec in network.heads.items()}
    return describe_backbone(network.backbone) | {"heads": heads}


def build_network(architecture: dict[str, Any], dtype: str) -> Network:
    """The network that `describe_network` described."""
    arguments = {name: _hashable(value) for name, value in architecture["arguments"].items()}
    heads = {name: HeadSpec(**spec) for name, spec in architecture["heads"].items()}
    backbone = BACKBONES[architecture["backbone"]](**arguments)
    return Network(backbone, heads, inference_dtype(backbone, dtype))


def inference_dtype(backbone: nn.Module, dtype: str | None) -> str:
    """XLA has fast bfloat16 products for the CPUs that can do them, but no such convolution."""
    only_products = isinstance(backbone, VisionTransformer)
    if dtype in (None, "auto") and only_products and devices.cpu_has_bfloat16():
        return "bfloat16"
    return devices.compute_dtype(dtype or "auto")


def _hashable(value: Any) -> Any:
    """JSON gives lists for tuples."""
    return tuple(map(_hashable, value)) if isinstance(value, list) else value
