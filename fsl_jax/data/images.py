"""Fits decoded images to a network's square input, on several threads."""

import itertools
import math
import os
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from PIL import Image


def squash(image: Image.Image, size: int) -> np.ndarray:
    """Resizes the whole image to a square, whatever its proportions."""
    return np.asarray(image.resize((size, size), Image.Resampling.LANCZOS))


def centre_crop(image: Image.Image, size: int, shorter_side: int, interpolation: str) -> np.ndarray:
    """The middle of the image, once it is scaled to `shorter_side`, as in torchvision."""
    if max(image.size) > 20 * min(image.size):  # A thin strip would be scaled to a huge one.
        image = _middle(image, *(min(side, 2 * min(image.size)) for side in image.size))
    width, height = (int(shorter_side * side / min(image.size)) for side in image.size)
    scaled = image.resize((width, height), Image.Resampling[interpolation.upper()])
    return np.asarray(_middle(scaled, size, size))


def _middle(image: Image.Image, width: int, height: int) -> Image.Image:
    left, top = round((image.width - width) / 2), round((image.height - height) / 2)
    return image.crop((left, top, left + width, top + height))


def squash_unsmoothed(image: Image.Image, size: int) -> np.ndarray:
    """Resizes like Meta-Dataset's decoder: bilinear, with corners aligned and no antialiasing."""
    x, y = ((side - 1) / (size - 1) for side in image.size)
    steps = x, 0, (1 - x) / 2, 0, y, (1 - y) / 2
    return np.asarray(
        image.transform((size, size), Image.Transform.AFFINE, steps, Image.Resampling.BILINEAR)
    )


def random_resized_crop(image: Image.Image, size: int, rng: np.random.Generator) -> np.ndarray:
    """8% to all of the area, with proportions from 3:4 to 4:3 (Szegedy et al., 2015)."""
    width, height = image.size
    for _ in range(10):
        area = width * height * rng.uniform(0.08, 1)
        ratio = (4 / 3) ** rng.uniform(-1, 1)
        w, h = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
        if 0 < w <= width and 0 < h <= height:
            left, top = int(rng.integers(width - w + 1)), int(rng.integers(height - h + 1))
            break
    else:  # No crop fitted, so take the largest central part with such proportions.
        w, h = min(width, round(height * 4 / 3)), min(height, round(width * 4 / 3))
        left, top = (width - w) // 2, (height - h) // 2
    part = image.crop((left, top, left + w, top + h))
    return np.asarray(part.resize((size, size), Image.Resampling.BILINEAR))


def cores() -> int:
    """The number of cores that this process may use. Under Slurm the machine may have more."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def decode_each[T, U](decode: Callable[[T], U], items: Iterable[T]) -> Iterator[U]:
    """Like `map`, on several threads. There are at most eight, as each may hold a whole photo."""
    threads, items = min(cores(), 8), iter(items)
    with ThreadPoolExecutor(threads) as pool:
        while chunks := [c for _ in range(threads) if (c := list(itertools.islice(items, 16)))]:
            with warnings.catch_warnings():
                # Pillow warns of odd metadata, and of large images, which we limit ourselves.
                warnings.filterwarnings("ignore", module="PIL")
                results = list(pool.map(lambda chunk: list(map(decode, chunk)), chunks))
            yield from itertools.chain(*results)
