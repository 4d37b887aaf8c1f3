"""Runs a function from images to features over any number of images, a batch at a time."""

import collections
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from tqdm.auto import tqdm

from fsl_jax.data.images import cores
from fsl_jax.data.split import Images

CPU_BATCH = 64  # A CPU embeds this many images at once, so a device's batch is a multiple of it.
LARGE_SIDE = 160  # From this size on, a CPU embeds images in pairs.
PAIR = 2


def embed_in_batches(embed: Callable[[Any], Any], images: Images, side: int = 0) -> np.ndarray:
    """Returns the [N, D] features of `images`, which `embed` may resize to `side` pixels.

    A device gets about a million pixels at a time, unless there are only a few images.
    """
    size, side = CPU_BATCH * jax.local_device_count(), max(side, *images.shape[1:3])
    if len(images) > size:
        size *= min(max(2**20 // (CPU_BATCH * side**2), 1), 16)
    features = []
    for batch in _batches(images, size):
        features.append(embed(batch))
        # Stay one batch ahead of the device. More would only pile up images in its memory.
        jax.block_until_ready(features[-2:-1])
    return np.concatenate(features)[: len(images)]


def embed_in_pairs(embed: Callable[[Any], Any], images: Images) -> np.ndarray:
    """The same on a CPU, for large images. A few of them then need next to no padding.

    A pair on each core is a fifth faster than cores that share every layer of one batch.
    """
    batches = _batches(images, PAIR * jax.local_device_count())
    return np.concatenate(list(on_each_core(embed, batches)))[: len(images)]


def on_each_core(program: Callable[[Any], Any], batches: Iterator[Any]) -> Iterator[np.ndarray]:
    """Like `map`, for a jitted program that is too small to keep several cores busy."""
    yield np.asarray(program(next(batches)))  # This one compiles.
    running = collections.deque[Future]()
    with ThreadPoolExecutor(threads := cores()) as pool:
        for batch in batches:
            running.append(pool.submit(lambda x: np.asarray(program(x)), batch))
            if len(running) > threads:
                yield running.popleft().result()
    yield from (each.result() for each in running)


def _batches(images: Images, size: int) -> Iterator[Any]:
    """The last batch is filled up with repeats, so that one compilation serves all batches."""
    batches = np.split(np.arange(len(images)), range(size, len(images), size))
    for rows in tqdm(batches, "embed", unit="batch", leave=False, delay=2, disable=None):
        yield images[np.resize(rows, size)]
