"""The files under a folder, less those that operating systems and notebooks leave behind."""

import os
from collections.abc import Iterator
from pathlib import Path

from fsl_jax.errors import InputError

Tree = dict[Path, list[str]]  # The names of the files in each folder, in order.

_LITTER = {"__macosx", "thumbs.db", "desktop.ini", "@eadir"}


def walk(root: Path, *skip: Path) -> Tree:
    """Follows links, but not round in a circle, and stays out of the folders in `skip`."""
    return dict(_walk(root, {folder.resolve() for folder in skip}))


def _walk(folder: Path, closed: set[Path]) -> Iterator[tuple[Path, list[str]]]:
    try:
        with os.scandir(folder) as listing:
            entries = sorted((each.name, each.is_dir()) for each in listing if _counts(each.name))
    except OSError as error:
        raise InputError(f"cannot read the folder {folder}: {error.strerror}.") from error
    yield folder, [name for name, is_folder in entries if not is_folder]
    closed = closed | {folder.resolve()}
    for name, is_folder in entries:
        if is_folder and (folder / name).resolve() not in closed:
            yield from _walk(folder / name, closed)


def _counts(name: str) -> bool:
    return not name.startswith(".") and name.lower() not in _LITTER


def find(tree: Tree, *suffixes: str) -> list[Path]:
    """The files whose names end so, in any letter case."""
    return [
        folder / name
        for folder, names in tree.items()
        for name in names
        if name.lower().endswith(suffixes)
    ]
