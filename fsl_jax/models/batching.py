"""Runs a function from images to features over any number of images, a batch at a time."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from tqdm.auto import tqdm

from fsl_jax.data.images import cores
from fsl_jax.data.split import Images

_SMALL_IMAGES = 64  # A CPU embeds this many at once, so a device's batch is a multiple of it.
_LARGE_SIDE = 160


def cpu_batch(side: int) -> int:
    """The images that a CPU embeds at once. Of large ones, two a core keep it busy."""
    return _SMALL_IMAGES if side < _LARGE_SIDE else min(2 * cores(), _SMALL_IMAGES)


def embed_in_batches(embed: Callable[[Any], Any], images: Images, side: int = 0) -> np.ndarray:
    """Returns the [N, D] features of `images`, which `embed` may resize to `side` pixels.

    A device gets about a million pixels at a time, unless there are only a few images. The last
    batch is filled up with repeats, so that one compilation serves all batches.
    """
    side = max(side, *images.shape[1:3])
    size = cpu_batch(side) if jax.default_backend() == "cpu" else _SMALL_IMAGES
    size *= jax.local_device_count()
    if len(images) > size:
        size *= min(max(2**20 // (_SMALL_IMAGES * side**2), 1), 16)
    batches, features = np.split(np.arange(len(images)), range(size, len(images), size)), []
    for rows in tqdm(batches, "embed", unit="batch", leave=False, delay=2, disable=None):
        features.append(embed(images[np.resize(rows, size)]))
        # Stay one batch ahead of the device. More would only pile up images in its memory.
        jax.block_until_ready(features[-2:-1])
    return np.concatenate(features)[: len(images)]
