"""The features of those images of a split that episodes use. Each host embeds a part."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array

from fsl_jax import hosts
from fsl_jax.data.augment import Augment
from fsl_jax.data.split import Images, LazyImages, Split
from fsl_jax.evaluation.protocol import Protocol
from fsl_jax.evaluation.solver import Features, Tasks

# Takes any number of images to [N, D] features. It reads them through `embed_in_batches`, so they
# are never all in memory. The pixels of augmented images are floats from 0 to 255.
Embed = Callable[[Images], np.ndarray]


class Copies(LazyImages):
    """Augmented copies of images, which are made only when a batch of them is read.

    This is all test-time augmentation: the support's copies, and the views that are averaged.
    Copy number `n` shows image `n // per_image`. `augment` takes a batch's numbers and pixels.
    """

    def __init__(self, images: Images, per_image: int, augment: Callable, numbers: np.ndarray):
        self._images, self._per_image, self._augment = images, per_image, augment
        self._numbers, self.shape = numbers, (len(numbers), *images.shape[1:])

    def read(self, rows: np.ndarray, crops: np.ndarray | None = None) -> Any:
        numbers = self._numbers[rows]
        # An image is decoded once, however many of its copies the batch holds.
        originals, places = np.unique(numbers // self._per_image, return_inverse=True)
        return self._augment(numbers, self._images[originals][places])


def plain_features(embed: Embed, split: Split, rows: np.ndarray | None = None) -> np.ndarray:
    """The [rows, D] features of unaugmented images, by default of all in the split."""
    rows = np.arange(len(split.images)) if rows is None else rows
    return hosts.shared(lambda part: embed(Copies(split.images, 1, lambda _, x: x, part)), rows)


def episode_features(
    embed: Embed, split: Split, tasks: list[Tasks], protocol: Protocol
) -> Features:
    """Embeds each image that the tasks use once, and each copy of a support image once."""
    support = np.setdiff1d(np.hstack([each.support for each in tasks]), [-1])
    query = np.setdiff1d(np.hstack([each.query for each in tasks]), [-1])
    if not (copies := protocol.support_copies):
        rows = np.union1d(support, query)
        features = plain_features(embed, split, rows)
        return Features(rows, features[:, None], rows, features)
    # A copy's number fixes its augmentation, whichever other images the episodes happen to use.
    numbers = (support[:, None] * copies + np.arange(copies)).ravel()
    augment = functools.partial(_augment, protocol.support_augment, protocol.seed)
    features = hosts.shared(
        lambda part: embed(Copies(split.images, copies, augment, part)), numbers
    )
    by_image = features.reshape(len(support), copies, -1)
    return Features(support, by_image, query, plain_features(embed, split, query))


@functools.partial(jax.jit, static_argnums=0)
def _augment(augment: Augment, seed: int, numbers: Array, images: Array) -> Array:
    keys = jax.vmap(jax.random.fold_in, (None, 0))(jax.random.key(seed), numbers)
    return jax.vmap(augment)(keys, images)
