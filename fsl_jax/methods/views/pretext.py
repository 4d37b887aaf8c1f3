"""The self-supervised tasks in Table 8 of Rizve et al. (2021).

The paper only names them. Here each poses its question in one picture of the image's own size, so
the network and the step are those of every other method.
"""

import dataclasses
import functools
import itertools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fsl_jax.data.augment import Augment
from fsl_jax.methods.views.transforms import zoom

JIGSAW_PERMUTATIONS = 35


@dataclasses.dataclass(frozen=True)
class PretextSet:
    """The standard view, for the class loss, and `pose(key, image, label)` for a random label."""

    pose: Callable[[Array, Array, Array], Array]
    labels: int

    copies = 2
    class_copies, labelled_copies = slice(0, 1), slice(1, 2)

    def __call__(self, key: Array, images: Array, augment: Augment) -> tuple[Array, Array]:
        keys = jax.random.split(key, len(images))
        return jax.vmap(lambda key, image: self._copy(key, image, augment))(keys, images)

    def _copy(self, key: Array, image: Array, augment: Augment) -> tuple[Array, Array]:
        standard_key, look_key, label_key, pose_key = jax.random.split(key, 4)
        label = jax.random.randint(label_key, (), 0, self.labels)
        # This view is not shifted, because black borders would give the answer away.
        look = augment.jitter_and_flip(look_key, image.astype(jnp.float32))
        views = augment(standard_key, image), self.pose(pose_key, look, label)
        return jnp.stack(views), jnp.array([0, label])


def rotation(key: Array, image: Array, label: Array) -> Array:
    """The image after `label` counter-clockwise quarter turns."""
    return jnp.stack([jnp.rot90(image, turns) for turns in range(4)])[label]


def location(key: Array, image: Array, label: Array) -> Array:
    """One quadrant, enlarged; they are numbered row by row."""
    half = len(image) // 2
    return zoom(image, half * jnp.array(divmod(label, 2)), (half, half))


def context(key: Array, image: Array, label: Array) -> Array:
    """The middle one of nine tiles on the left, and on the right its neighbour `label` of eight."""
    tiles = _tiles(key, image)
    pair = jnp.concatenate([tiles[4], tiles[label + (label >= 4)]], axis=1)
    return jax.image.resize(pair, image.shape, "bilinear")


def jigsaw(key: Array, image: Array, label: Array) -> Array:
    """Nine tiles, laid row by row in the order of permutation `label`."""
    tiles = _tiles(key, image)[jnp.asarray(permutations())[label]]
    side = tiles.shape[1]
    puzzle = tiles.reshape(3, 3, side, side, 3).swapaxes(1, 2).reshape(3 * side, 3 * side, 3)
    return jax.image.resize(puzzle, image.shape, "bilinear")


@functools.cache
def permutations() -> np.ndarray:
    """[35, 9] orders: the identity, then always the first that is farthest from its nearest."""
    orders = np.array(list(itertools.permutations(range(9))), np.int8)
    chosen, nearest = [], np.full(len(orders), 9)
    for _ in range(JIGSAW_PERMUTATIONS):
        chosen.append(orders[nearest.argmax()])
        nearest = np.minimum(nearest, np.count_nonzero(orders != chosen[-1], axis=1))
    return np.array(chosen, np.int32)


def _tiles(key: Array, image: Array) -> Array:
    """A tile from each cell of a 3×3 grid, at a random place in it so that edges do not match."""
    cell = len(image) // 3
    side = cell - max(cell // 5, 1)
    cells = cell * np.array(list(np.ndindex(3, 3)))
    corners = cells + jax.random.randint(key, cells.shape, 0, cell - side + 1)
    return jax.vmap(lambda at: lax.dynamic_slice(image, (*at, 0), (side, side, 3)))(corners)
