"""Lists the labelled images of a user's folder or CSV file, and checks their classes' names."""

import collections
import re
import unicodedata
from collections.abc import Iterable, Mapping
from pathlib import Path

from fsl_jax.data.formats import SourceClass, folders, label_csv
from fsl_jax.data.formats.pictures import LabelledImage
from fsl_jax.data.formats.tree import Tree, walk
from fsl_jax.errors import InputError

_MOST_LISTED = 200  # No more classes than this are printed.


def list_labelled(
    source: Path,
    *,
    class_depth: int | None = None,
    tree: Tree | None = None,
    one_class: bool = False,
) -> list[LabelledImage]:
    """The labelled images of a folder or a CSV file. It says what it merges or leaves out.

    Args:
        class_depth: the levels of folders that make up a class's name. None stands for one.
            Folders that look like splits are refused, unless it is given as 1.
        tree: the files of the folder, if only some of them count.
        one_class: whether one class is enough, because other labels will be added.
    """
    if class_depth is not None and class_depth < 1:
        raise InputError(f"the class depth must be 1 or more, not {class_depth}.")
    if source.is_dir():
        pictures = folders.list_pictures(tree or walk(source), source, class_depth)
    elif not source.exists():
        raise InputError(f"{source} does not exist. Give a folder of classes, or a CSV file.")
    else:
        pictures = label_csv.list_pictures(source)
    for split in {picture.split for picture in pictures}:
        refuse_near_names({each.label for each in pictures if each.split == split}, str(source))
    if len(names := {picture.label for picture in pictures}) == 1 and not one_class:
        raise InputError(
            f"found one class in {source}, '{min(names)}', and it takes two or more. "
            + (folders.how_to_label(source) if source.is_dir() else "Label another class too.")
        )
    return pictures


def _name_key(name: str) -> str:
    """A key that is equal for names that differ only in spaces or letter case.

    Single letters keep their case, since a and A are two classes of handwriting.
    """
    plain = " ".join(unicodedata.normalize("NFC", name).split())
    plain = re.sub(r"^(\d+)\.0$", r"\1", plain)  # A spreadsheet may write 1 as 1.0.
    return plain if len(plain) == 1 else plain.casefold()


def refuse_near_names(names: Iterable[str], where: str) -> None:
    spellings = collections.defaultdict(list)
    for name in sorted(names):
        spellings["/".join(map(_name_key, name.split("/")))].append(repr(name))
    if groups := [" and ".join(group) for group in spellings.values() if len(group) > 1]:
        raise InputError(
            f"{where} has classes whose names differ only in spaces or letter case, or by .0: "
            f"{'; '.join(groups)}. Spell them alike if they are one class, and else rename them."
        )


def refuse_shared_classes(classes: Iterable[SourceClass], where: str, advice: str) -> None:
    """With a class in two splits, a score on training classes would pass for a few-shot score."""
    split_of_class: dict[str, str | None] = {}
    for split, label in classes:
        if (first := split_of_class.setdefault(_name_key(str(label)), split)) != split:
            raise InputError(
                f"{where} has the class '{label}' in both {first} and {split}. {advice}"
            )


def describe_classes(counts: Mapping[str, int], where: str) -> str:
    """The classes that were found, each with the number of its images."""
    listed = [f"{name} ({count:,})" for name, count in sorted(counts.items())]
    rest = f" and {len(listed) - _MOST_LISTED:,} more" if len(listed) > _MOST_LISTED else ""
    classes = "1 class" if len(listed) == 1 else f"{len(listed):,} classes"
    return f"{classes} in {where}: {', '.join(listed[:_MOST_LISTED])}{rest}"
