"""Backbones: Flax modules from normalised images [N, H, W, 3] to features [N, D].

A backbone's fields are its arguments. It is called with `train`, and with the number of the
`step`. It may use the random stream "dropout", and any collections.
"""

import dataclasses
from typing import Any

import flax.linen as nn

from fsl_jax.models.backbones.resnet import ResNet18, ResNet50
from fsl_jax.models.backbones.resnet12 import ResNet12
from fsl_jax.models.backbones.vit import VisionTransformer
from fsl_jax.models.backbones.wrn28 import WideResNet28
from fsl_jax.plugins import Registry

BACKBONES = Registry[type[nn.Module]](
    "backbone",
    {
        "resnet12": ResNet12,
        "resnet18": ResNet18,
        "resnet50": ResNet50,
        "wrn28": WideResNet28,
        "vit": VisionTransformer,
    },
)


def argument_names(kind: type[nn.Module]) -> list[str]:
    """Its fields, without Flax's own and without `remat`, which changes no result."""
    names = (field.name for field in dataclasses.fields(kind))
    return [name for name in names if name not in ("parent", "name", "remat")]


def describe_backbone(backbone: nn.Module) -> dict[str, Any]:
    """The name and arguments that rebuild it. One that was never added goes by its class's name."""
    kind = type(backbone)
    arguments = {name: getattr(backbone, name) for name in argument_names(kind)}
    return {"backbone": BACKBONES.name_of(kind) or kind.__name__, "arguments": arguments}
