"""A backbone with the heads that its loss terms read."""

import dataclasses
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from fsl_jax.errors import choose
from fsl_jax.models.backbones.resnet12 import ResNet12
from fsl_jax.models.backbones.resnet18 import ResNet18
from fsl_jax.models.backbones.resnet50 import ResNet50
from fsl_jax.models.backbones.wrn28 import WideResNet28
from fsl_jax.models.heads import Classifier, Head

# Each is called with `ramp`, from 0 to 1: how much of its rate DropBlock has reached.
BACKBONES = {
    "resnet12": ResNet12,
    "resnet18": ResNet18,
    "resnet50": ResNet50,
    "wrn28": WideResNet28,
}

Variables = dict[str, Any]  # Flax's collections: "params" and "batch_stats".
Outputs = dict[str, Array]


@dataclasses.dataclass(frozen=True)
class Architecture:
    """All that it takes to rebuild a network. A head with 0 outputs is left out."""

    backbone: str
    widths: tuple[int, ...]
    drop_rate: float
    dropblock_ramp_steps: int
    head_layers: int
    classes: int
    transforms: int
    invariant_dimensions: int
    cosine_scale: float | None = None
    joint_labels: bool = False

    def __post_init__(self) -> None:
        choose("backbone", self.backbone, BACKBONES)
        object.__setattr__(self, "widths", tuple(self.widths))  # JSON gives a list; jit hashes it.

    @property
    def joint_transforms(self) -> int:
        """The transformations that the classifier tells apart, in place of a head of their own."""
        return self.transforms if self.joint_labels else 0

    def classifier(self) -> Classifier:
        return Classifier(self.classes, self.joint_transforms, self.cosine_scale, name="classifier")


class Network(nn.Module):
    """Normalised images [..., H, W, 3] to float32 outputs [..., D].

    The outputs are `features`, `class_logits` and, where their heads exist, `transform_logits`
    and `invariant` (not normalised). With joint labels, there are `joint_logits` too.
    """

    architecture: Architecture
    dtype: str = "float32"
    remat: bool = False  # Recompute each block for its gradient: less memory, the same result.

    @nn.compact
    def __call__(self, images: Array, *, train: bool = False, step: Array | int = 0) -> Outputs:
        a = self.architecture
        backbone = BACKBONES[a.backbone](a.widths, a.drop_rate, self.remat, name="backbone")
        flat = images.reshape(-1, *images.shape[-3:]).astype(self.dtype)
        features = backbone(flat, train=train, ramp=jnp.minimum(step / a.dropblock_ramp_steps, 1))
        outputs = {"features": features}
        if a.classes:
            outputs |= a.classifier()(features)
        for output, name, size in (
            ("transform_logits", "equivariance_head", a.transforms),
            ("invariant", "invariance_head", a.invariant_dimensions),
        ):
            if size and output not in outputs:
                outputs[output] = Head(size, a.head_layers, name=name)(features, train=train)
        return {
            name: value.reshape(*images.shape[:-3], -1).astype(jnp.float32)
            for name, value in outputs.items()
        }

    @nn.nowrap
    def training_pass(
        self, variables: Variables, images: Array, *, key: Array, step: Array
    ) -> tuple[Outputs, Any]:
        """The outputs with dropout and the batch's statistics, and the new running statistics."""
        outputs, changed = self.apply(
            variables, images, train=True, step=step, rngs={"dropout": key}, mutable="batch_stats"
        )
        return outputs, changed["batch_stats"]
