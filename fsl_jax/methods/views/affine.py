"""The 972 affine transformations in Table 10 of Rizve et al. (2021)."""

import dataclasses
import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from fsl_jax.data.augment import Augment
from fsl_jax.methods.views.transforms import ALL

# Each starts with the value that changes nothing, so label 0 is the identity.
_TURNS, _SHIFTS, _FACTORS, _SHEARS = range(4), (0, -0.2, 0.2), (1, 0.67, 1.33), (0, -20, 20)
# By label: counter-clockwise quarter turns, shifts right and down, scale, aspect ratio and shear.
PARAMETERS = tuple(itertools.product(_TURNS, _SHIFTS, _SHIFTS, _FACTORS, _FACTORS, _SHEARS))


@dataclasses.dataclass(frozen=True)
class AffineSet:
    """The identity, then other transformations drawn for each image without replacement."""

    copies: int

    labels = len(PARAMETERS)
    class_copies = labelled_copies = ALL

    def __call__(self, key: Array, images: Array, augment: Augment) -> tuple[Array, Array]:
        keys = jax.random.split(key, len(images))
        return jax.vmap(lambda key, image: self._copy(key, image, augment))(keys, images)

    def _copy(self, key: Array, image: Array, augment: Augment) -> tuple[Array, Array]:
        shift_key, label_key, look_key = jax.random.split(key, 3)
        drawn = jax.random.choice(label_key, self.labels - 1, (self.copies - 1,), replace=False)
        labels = jnp.pad(drawn + 1, (1, 0))
        # The flip comes before the warp. After it, a flip would turn one label into another.
        looks = jax.vmap(augment.jitter_and_flip, (0, None))(
            jax.random.split(look_key, self.copies), augment.shift(shift_key, image)
        )
        return jax.vmap(warp)(looks, labels), labels


def warp(image: Array, label: Array) -> Array:
    """Transforms a square [H, W, 3] image bilinearly. What lies outside it is black."""
    size = len(image)
    matrix = jnp.asarray(_sources())[label, :, :, None, None]
    middle = (size - 1) / 2
    row, column = np.mgrid[:size, :size] - middle
    # These are sums, because accelerators would round a matrix product to bfloat16.
    x, y = matrix[:, 0] * column + matrix[:, 1] * row + matrix[:, 2] * size + middle
    return _sample(image, y, x)


def _sample(image: Array, y: Array, x: Array) -> Array:
    """Interpolates between whole pixels. `map_coordinates` would gather each channel by itself."""
    size = len(image)
    pixels, result = image.reshape(size * size, -1), jnp.zeros(())
    for (row, down), (column, across) in itertools.product(_neighbours(y), _neighbours(x)):
        inside = (row >= 0) & (row < size) & (column >= 0) & (column < size)
        found = pixels.at[row * size + column].get(mode="clip")
        result += (down * across * inside)[..., None] * found
    return result


def _neighbours(place: Array) -> list[tuple[Array, Array]]:
    """The whole coordinates on either side, each with its weight."""
    below = jnp.floor(place)
    index, fraction = below.astype(jnp.int32), place - below
    return [(index, 1 - fraction), (index + 1, fraction)]


@functools.cache
def _sources() -> np.ndarray:
    """[972, 2, 3] maps from an output's (x, y, 1) to the input's (x, y), in sides from the middle.

    An image is scaled, widened by the aspect ratio, sheared along x, turned, and then shifted.
    """
    matrices = []
    for turns, right, down, scale, aspect, shear in PARAMETERS:
        turn = np.linalg.matrix_power(np.array([[0, 1], [-1, 0]]), turns)
        slant = np.array([[1, np.tan(np.radians(shear))], [0, 1]])
        inverse = np.linalg.inv(turn @ slant @ np.diag([scale * aspect, scale]))
        matrices.append(np.column_stack([inverse, -inverse @ (right, down)]))
    return np.array(matrices, np.float32)
