"""A few of a set's transformations for each image, drawn anew at every step."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array

from fsl_jax.data.augment import Augment
from fsl_jax.methods.views.affine import AffineSet
from fsl_jax.methods.views.transforms import ALL, TransformSet


@dataclasses.dataclass(frozen=True)
class SampledSet:
    """K of the M copies that `source` makes of each image, with their labels among all of them.

    With two or more, copy 0 is the untransformed one and the others are drawn without
    replacement. A single copy is transformed with the chance `transformed_share`.
    """

    source: TransformSet | AffineSet
    copies: int
    transformed_share: float

    class_copies = labelled_copies = ALL

    @property
    def labels(self) -> int:
        return self.source.labels

    def __call__(self, key: Array, images: Array, augment: Augment) -> tuple[Array, Array]:
        source_key, order_key, share_key = jax.random.split(key, 3)
        # Making all M costs little beside a pass of the network over one.
        pixels, labels = self.source(source_key, images, augment)
        draws = jax.random.uniform(order_key, (len(images), self.source.copies - 1))
        others = 1 + jnp.argsort(draws, axis=1)
        if self.copies == 1:
            transformed = jax.random.bernoulli(share_key, self.transformed_share, (len(images), 1))
            chosen = others[:, :1] * transformed
        else:
            chosen = jnp.pad(others[:, : self.copies - 1], ((0, 0), (1, 0)))
        select = jax.vmap(lambda copies, numbers: copies[numbers])
        return select(pixels, chosen), select(labels, chosen)
