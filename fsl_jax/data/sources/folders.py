"""Image files in a folder per class."""

import collections
import os
from collections.abc import Collection
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps
from tqdm.auto import tqdm

from fsl_jax.data.sources import ImagesByClass
from fsl_jax.errors import InputError

_SUFFIXES = {".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"}


def read_class_folders(root: Path, classes: Collection[str], *, size: int) -> ImagesByClass:
    """Pools the folders named after `classes`, at any depth: `train/fox` joins `test/fox`."""
    paths = []
    for folder, subfolders, names in os.walk(root, followlinks=True):
        subfolders[:] = filter(_is_visible, subfolders)
        if Path(folder).name in classes:
            paths += [Path(folder, name) for name in filter(_is_visible, names)]
    paths = [path for path in paths if path.suffix.lower() in _SUFFIXES]
    images = collections.defaultdict(list)
    with tqdm(paths, desc="read", unit="image", leave=False, delay=2, disable=None) as bar:
        for path in bar:
            images[path.parent.name].append(read_image(path, size=size))
    return {name: np.stack(pixels) for name, pixels in images.items()}


def read_image(path: Path, *, size: int) -> np.ndarray:
    """uint8 RGB pixels of a file that must be `size` px square."""
    try:
        with Image.open(path) as file:
            if file.size != (size, size):
                raise InputError(f"{path} is {file.width}×{file.height} px, not {size}×{size}.")
            image = ImageOps.exif_transpose(file)
            if image.mode.startswith("I;16"):  # Pillow would clip it.
                image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            return np.asarray(image.convert("RGB"))
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"cannot read the image {path} ({error}). Replace it.") from error


def _is_visible(name: str) -> bool:
    return not name.startswith(".") and name != "__MACOSX"
