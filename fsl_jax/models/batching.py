"""Runs a function from images to features over any number of images, a batch at a time."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from tqdm.auto import tqdm

from fsl_jax.data.split import Images

CPU_BATCH = 64  # A CPU embeds this many images at once, so a device's batch is a multiple of it.


def embed_in_batches(embed: Callable[[Any], Any], images: Images, side: int = 0) -> np.ndarray:
    """Returns the [N, D] features of `images`, which `embed` may resize to `side` pixels.

    A device gets about a million pixels at a time, unless there are only a few images. The last
    batch is filled up with repeats, so that one compilation serves all batches.
    """
    size, side = CPU_BATCH * jax.local_device_count(), max(side, *images.shape[1:3])
    if len(images) > size:
        size *= min(max(2**20 // (CPU_BATCH * side**2), 1), 16)
    batches, features = np.split(np.arange(len(images)), range(size, len(images), size)), []
    for rows in tqdm(batches, "embed", unit="batch", leave=False, delay=2, disable=None):
        features.append(embed(images[np.resize(rows, size)]))
        # Stay one batch ahead of the device. More would only pile up images in its memory.
        jax.block_until_ready(features[-2:-1])
    return np.concatenate(features)[: len(images)]
