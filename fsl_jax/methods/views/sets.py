"""The view sets that `config.views` can name."""

from typing import Protocol

from jax import Array
from ml_collections import ConfigDict

from fsl_jax.data.augment import Augment
from fsl_jax.errors import InputError
from fsl_jax.methods.views import pretext
from fsl_jax.methods.views.affine import AffineSet
from fsl_jax.methods.views.sampled import SampledSet
from fsl_jax.methods.views.transforms import (
    TALL,
    WHOLE,
    WIDE,
    ZOOMED,
    ZOOMED_TALL,
    ZOOMED_WIDE,
    TransformSet,
)
from fsl_jax.plugins import Registry


class ViewSet(Protocol):
    @property
    def copies(self) -> int:
        """M, the views of each image. Copy 0 is the untransformed one."""

    @property
    def labels(self) -> int:
        """How many transformations the equivariance head tells apart."""

    @property
    def class_copies(self) -> slice:
        """The copies that the class loss covers."""

    @property
    def labelled_copies(self) -> slice:
        """The copies that the equivariance loss covers."""

    def __call__(self, key: Array, images: Array, augment: Augment) -> tuple[Array, Array]:
        """uint8 [B, H, W, 3] to pixels [B, M, H, W, 3] from 0 to 255, and their labels [B, M]."""


_SHIPPED: dict[str, ViewSet] = {
    "standard": TransformSet((WHOLE,), turns=1),
    "m3": TransformSet((WHOLE, WIDE, TALL), turns=1),
    "m4": TransformSet((WHOLE,), turns=4),
    "m8": TransformSet((WHOLE, ZOOMED), turns=4),
    "m12": TransformSet((WHOLE, WIDE, TALL), turns=4),
    "m16": TransformSet((WHOLE, WIDE, TALL, ZOOMED), turns=4),
    "m20": TransformSet((WHOLE, WIDE, TALL, ZOOMED_WIDE, ZOOMED_TALL), turns=4),
    "m24": TransformSet((WHOLE, WIDE, TALL, ZOOMED, ZOOMED_WIDE, ZOOMED_TALL), turns=4),
    "affine": AffineSet(copies=10),
    "rotation": pretext.PretextSet(pretext.rotation, labels=4),
    "location": pretext.PretextSet(pretext.location, labels=4),
    "context": pretext.PretextSet(pretext.context, labels=8),
    "jigsaw": pretext.PretextSet(pretext.jigsaw, labels=pretext.JIGSAW_PERMUTATIONS),
}
VIEW_SETS = Registry("view set", _SHIPPED)


def view_set(config: ConfigDict) -> ViewSet:
    """The set that `config.views` names, or the sample of it that `config.sampling` asks for."""
    views, copies = VIEW_SETS[config.views], config.sampling.copies
    if copies is None or copies == views.copies:
        return views
    if not isinstance(views, TransformSet | AffineSet):
        raise InputError(
            f"the view set '{config.views}' draws its own copies. Set config.sampling.copies=None."
        )
    if copies > views.copies:
        raise InputError(
            f"config.sampling.copies is {copies}, but the view set '{config.views}' makes only "
            f"{views.copies}."
        )
    return SampledSet(views, **config.sampling)
