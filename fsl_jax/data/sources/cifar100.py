"""CIFAR-100 from whichever copy the user has: whole, or as its own train and test images."""

from pathlib import Path

import numpy as np

from fsl_jax.data.class_splits import CIFAR_FS
from fsl_jax.data.sources import ImagesByClass, ImagesBySplit, cifar_archive
from fsl_jax.data.sources.download import fetch_cifar100
from fsl_jax.data.sources.folders import read_class_folders
from fsl_jax.errors import InputError

CLASSES = sorted(name for names in CIFAR_FS.values() for name in names)


def read_pooled(source: Path | None, data_dir: Path) -> ImagesByClass:
    """All images of each class, which the few-shot benchmarks then divide by class."""
    source = source or fetch_cifar100(data_dir)
    if not (archive := _read_archive(source)):
        return read_class_folders(source, CLASSES, size=32)
    parts = archive.values()
    names = {name for part in parts for name in part}
    return {name: np.concatenate([part[name] for part in parts if name in part]) for name in names}


def read_parts(source: Path | None, data_dir: Path) -> ImagesBySplit:
    """The official division, which only an archive or `train` and `test` folders still show."""
    source = source or fetch_cifar100(data_dir)
    if archive := _read_archive(source):
        return archive
    # Found by `test`, since "train" is also the name of a class.
    tests = [path for path in (source / "test", *sorted(source.glob("*/test"))) if path.is_dir()]
    if not tests:
        raise InputError(
            f"{source} does not tell CIFAR-100's training images from its test images. Give an "
            "official archive, or a folder with the class folders under train/ and test/."
        )
    folders = {part: tests[0].with_name(part) for part in ("train", "test")}
    return {part: read_class_folders(path, CLASSES, size=32) for part, path in folders.items()}


def _read_archive(source: Path) -> ImagesBySplit | None:
    if source.is_file():
        return cifar_archive.read_packed(source)
    unpacked = cifar_archive.find_unpacked(source)
    return cifar_archive.read_unpacked(unpacked) if unpacked else None
