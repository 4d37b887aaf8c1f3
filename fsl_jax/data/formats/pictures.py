"""Encoded images that are listed one by one, as files or as records."""

import os
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from fsl_jax.data.decoding import SUFFIXES
from fsl_jax.data.formats import split_named
from fsl_jax.data.formats.tree import Tree


class LabelledImage(NamedTuple):
    """A labelled image that has been found, but not yet read."""

    split: str | None
    label: str
    folder: str
    name: str
    fetch: Callable[[], bytes] | None = None  # Reads it, if it is a record and not a file.

    @property
    def path(self) -> str:
        return f"{self.folder}{os.sep}{self.name}"


def in_folder(
    folder: Path, names: Iterable[str], split: str | None, label: str
) -> list[LabelledImage]:
    """The images among the files of a folder that have these `names`."""
    # macOS encodes accented letters differently from other systems.
    path, label = str(folder), unicodedata.normalize("NFC", label)
    return [
        LabelledImage(split, label, path, name) for name in names if name.lower().endswith(SUFFIXES)
    ]


def in_class_folders(tree: Tree) -> Iterator[LabelledImage]:
    """Every image, with its folder's name for a label. The folder above that may name a split."""
    for folder, names in tree.items():
        yield from in_folder(folder, names, split_named(folder.parent.name), folder.name)
