"""Ravi and Larochelle's lists of miniImageNet's images, applied to their files or to ILSVRC's."""

import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from fsl_jax.data.formats import SPLITS, reading_errors, split_named
from fsl_jax.data.formats.pictures import LabelledImage
from fsl_jax.data.formats.tree import Tree, find
from fsl_jax.errors import InputError

_FILE = re.compile(r"\b(n\d{8})(_?\d+)\.\w+", re.IGNORECASE)  # In Ravi's naming or ILSVRC's.
_CLASS = re.compile(r"\bn\d{8}\b", re.IGNORECASE)
ILSVRC_NAME = re.compile(r"(n\d{8})_(\d+)\.\w+")


def find_lists(tree: Tree) -> dict[str, Path]:
    """Finds `train.csv`, `val.csv` and `test.csv`. If one is there, all three must be."""
    folders: dict[Path, dict[str, Path]] = {}
    for path in find(tree, ".csv"):
        if split := split_named(path.stem):
            folders.setdefault(path.parent, {})[split] = path
    lists = max(folders.values(), key=len, default={})
    if lists and (absent := [split for split in SPLITS if split not in lists]):
        raise InputError(f"{absent[0]}.csv is missing beside {min(lists.values())}. Put it there.")
    return lists


def select(
    lists: Mapping[str, Path], pictures: Iterable[LabelledImage]
) -> tuple[str, list[LabelledImage]]:
    """Returns the form of the copy, and the pictures that the lists name, with their splits."""
    by_name: dict[str, LabelledImage] = {}
    numbered: dict[str, dict[int, LabelledImage]] = {}
    for picture in pictures:
        by_name[picture.name.lower().rpartition(".")[0]] = picture
        if match := ILSVRC_NAME.fullmatch(picture.name):
            numbered.setdefault(match[1], {})[int(match[2])] = picture
    # The number in Ravi's name for a file is its rank in its class, sorted by ILSVRC's numbers.
    ranked = {label: [files[n] for n in sorted(files)] for label, files in numbered.items()}

    chosen: dict[str, LabelledImage] = {}
    for split, path in lists.items():
        for where, label, number in _rows(path):
            files = ranked.get(label, [])
            if label + number in by_name:
                picture = by_name[label + number]
            elif number.isdigit() and 1 <= int(number) <= len(files):
                picture = files[int(number) - 1]
            else:
                has = f" ILSVRC's {label} has only {len(files):,} files there." if files else ""
                raise InputError(
                    f"{where} lists {label}{number}, which the source lacks.{has} "
                    "Give all of Ravi's images, or all of ILSVRC-2012's training images."
                )
            if picture.path in chosen:
                raise InputError(f"{where} lists {label}{number} a second time. Remove one.")
            chosen[picture.path] = picture._replace(split=split, label=label)
    from_ilsvrc = any(ILSVRC_NAME.fullmatch(picture.name) for picture in chosen.values())
    return "built from ILSVRC" if from_ilsvrc else "Ravi's images", list(chosen.values())


def _rows(path: Path) -> Iterator[tuple[str, str, str]]:
    """Yields each row's position for use in messages, its class, and its file's number.

    A file's name holds its class, so no separator, quoting, header or order of columns matters.
    """
    with reading_errors(path, "list"):
        # The names are ASCII, so dropping the zero bytes is enough to read UTF-16 too.
        lines = path.read_bytes().replace(b"\0", b"").decode("ascii", "replace").splitlines()
    started = False
    for count, line in enumerate(lines, start=1):
        where = f"{path}, line {count},"
        names = {(label.lower(), number) for label, number in _FILE.findall(line)}
        labels = {label.lower() for label in _CLASS.findall(line)}
        if len(names) == 1 and labels <= {label for label, _ in names}:
            started = True
            yield where, *names.pop()
        elif names or labels or (started and re.search(r"\.jpe?g", line, re.IGNORECASE)):
            raise InputError(
                f"{where} should hold one file and its class, as in n0153282900000005.jpg,"
                "n01532829. Mend it, or download the list again."
            )
    if not started:
        raise InputError(f"{path} lists none of miniImageNet's images. Download it again.")
