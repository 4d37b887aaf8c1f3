"""Encoded images that are listed one by one, as files or as records."""

import os
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from fsl_jax.data.decoding import SUFFIXES
from fsl_jax.data.formats import split_named
from fsl_jax.data.formats.tree import Tree


class Picture(NamedTuple):
    split: str | None
    label: str
    folder: str
    name: str
    fetch: Callable[[], bytes] | None = None  # Unless it is the file of that folder and name.

    @property
    def path(self) -> str:
        return f"{self.folder}{os.sep}{self.name}"


def in_folder(folder: Path, names: Iterable[str], split: str | None, label: str) -> list[Picture]:
    """Those of a folder's files that are images."""
    # macOS spells accented names in another way than other systems.
    place, label = str(folder), unicodedata.normalize("NFC", label)
    return [Picture(split, label, place, name) for name in names if name.lower().endswith(SUFFIXES)]


def in_class_folders(tree: Tree) -> Iterator[Picture]:
    """Every image, with its folder's name for a label. The folder above that may name a split."""
    for folder, names in tree.items():
        yield from in_folder(folder, names, split_named(folder.parent.name), folder.name)
