"""Joins the user's folders and CSV files of labels into one support, in which corrections win."""

import functools
import hashlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from fsl_jax.data.formats.pictures import LabelledImage
from fsl_jax.data.formats.tree import walk
from fsl_jax.data.labels import list_labelled, refuse_near_names
from fsl_jax.errors import InputError, log, some


class Support(NamedTuple):
    pictures: list[LabelledImage]
    corrections: list[LabelledImage]  # Those that the review page writes into its next file too.

    def labels_by_file(self) -> dict[str, str]:
        return {os.path.realpath(each.path): each.label for each in self.pictures}


def list_support(
    sources: Sequence[Path], images: Path, class_depth: int | None, *, adds: bool = False
) -> Support:
    """Lists the labelled images. The folder to classify is left out if it lies among them.

    If sources label one photo or copies of it, a CSV file wins over a folder, and a later CSV file
    over an earlier one. With `adds`, they all add to a saved classifier.
    """
    alone = len(sources) == 1 and not adds
    listed = {each: _list(each, images, class_depth, alone) for each in sources}
    pictures = [x for source in listed if source.is_dir() for x in listed[source]]
    corrections, identity = set[LabelledImage](), functools.cache(_identity)
    for table in (source for source in listed if not source.is_dir()):
        # A cell has lost the spaces that a folder's name may end in.
        spelt = {x.label.strip(): x.label for x in pictures}
        rows = [x._replace(label=spelt.get(x.label, x.label)) for x in listed[table]]
        if adds or pictures or table.stem.startswith("corrections"):
            corrections.update(rows)
        labels = {identity(x): x.label for x in rows} if pictures else {}
        if changed := [x.path for x in pictures if labels.get(identity(x), x.label) != x.label]:
            log.info(f"{table} changes the label of: {some(changed)}")
        pictures = [x for x in pictures if identity(x) not in labels] + rows
    refuse_near_names({each.label for each in pictures}, " with ".join(map(str, sources)))
    return Support(pictures, [x for x in pictures if x in corrections])


def _list(source: Path, images: Path, class_depth: int | None, alone: bool) -> list[LabelledImage]:
    tree = walk(source, images) if source.is_dir() else None
    pictures = list_labelled(source, class_depth=class_depth, tree=tree, one_class=not alone)
    if any(picture.split for picture in pictures):
        raise InputError(
            f"the support {source} has splits. Give the one that holds the labelled classes."
        )
    return pictures


def _identity(picture: LabelledImage) -> object:
    try:
        with Path(picture.path).open("rb") as file:
            return hashlib.file_digest(file, "sha256").digest()
    except OSError:  # Decoding it will say why.
        return picture
