"""IER's transformation sets (Table 9 of Rizve et al., 2021): windows times quarter turns."""

import dataclasses
import math
from fractions import Fraction

import jax
import jax.numpy as jnp
from jax import Array, lax

from fsl_jax.data.augment import Augment

Window = tuple[Fraction, Fraction]  # Height and width, as shares of the image's.

# The paper's three aspect ratios, at its scales 1.0 and 0.67.
_ONE, _PART = Fraction(1), Fraction(2, 3)
WHOLE, WIDE, TALL = (_ONE, _ONE), (_PART, _ONE), (_ONE, _PART)
ZOOMED, ZOOMED_WIDE, ZOOMED_TALL = ((_PART * h, _PART * w) for h, w in (WHOLE, WIDE, TALL))

ALL = slice(None)


@dataclasses.dataclass(frozen=True)
class TransformSet:
    """Copy `turns · window + turn` is that window, turned counter-clockwise `turn` times."""

    windows: tuple[Window, ...]
    turns: int

    class_copies = labelled_copies = ALL

    @property
    def copies(self) -> int:
        return len(self.windows) * self.turns

    @property
    def labels(self) -> int:
        return self.copies

    def __call__(self, key: Array, images: Array, augment: Augment) -> tuple[Array, Array]:
        keys = jax.random.split(key, len(images))
        copies = jax.vmap(lambda key, image: self._copy(key, image, augment))(keys, images)
        return copies, jnp.broadcast_to(jnp.arange(self.copies), copies.shape[:2])

    def _copy(self, key: Array, image: Array, augment: Augment) -> Array:
        # As in the authors' code: one shift for the image, one jitter and flip for each window.
        shift_key, place_key, look_key = jax.random.split(key, 3)
        image = augment.shift(shift_key, image)
        sizes = [window_size(window, image.shape) for window in self.windows]
        room = jnp.array(image.shape[:2]) - jnp.array(sizes)
        corners = jax.random.randint(place_key, room.shape, 0, room + 1)
        windows = jnp.stack([zoom(image, *place) for place in zip(corners, sizes, strict=True)])
        windows = jax.vmap(augment.jitter_and_flip)(jax.random.split(look_key, len(sizes)), windows)
        turned = jnp.stack([jnp.rot90(windows, k, (1, 2)) for k in range(self.turns)], axis=1)
        return turned.reshape(self.copies, *image.shape)


def window_size(window: Window, shape: tuple[int, ...]) -> tuple[int, int]:
    """In pixels, rounded up: two thirds is 22 of 32 and 56 of 84."""
    return math.ceil(window[0] * shape[0]), math.ceil(window[1] * shape[1])


def zoom(image: Array, corner: Array, size: tuple[int, int]) -> Array:
    """Cuts out `size` at `corner` and enlarges it bilinearly; no outside pixel blends in."""
    window = lax.dynamic_slice(image, (corner[0], corner[1], 0), (*size, 3))
    return jax.image.resize(window, image.shape, "bilinear")
