"""Lists the files under a folder, except those that operating systems and notebooks leave there."""

import os
from collections.abc import Iterator
from pathlib import Path

from fsl_jax.errors import InputError

Tree = dict[Path, list[str]]  # The names of the files in each folder, in order.

_SYSTEM_FILES = {"__macosx", "thumbs.db", "desktop.ini", "@eadir"}


def walk(root: Path, *skip: Path) -> Tree:
    """Lists `root` at every depth, without the folders in `skip`. Links are followed."""
    return dict(_walk(root, {folder.resolve() for folder in skip}))


def _walk(folder: Path, skip: set[Path]) -> Iterator[tuple[Path, list[str]]]:
    try:
        with os.scandir(folder) as listing:
            entries = sorted((each.name, each.is_dir()) for each in filter(_is_wanted, listing))
    except OSError as error:
        raise InputError(f"cannot read the folder {folder}: {error.strerror}.") from error
    yield folder, [name for name, is_folder in entries if not is_folder]
    skip = skip | {folder.resolve()}  # A link back to this folder would never end.
    for name, is_folder in entries:
        if is_folder and (folder / name).resolve() not in skip:
            yield from _walk(folder / name, skip)


def _is_wanted(entry: os.DirEntry[str]) -> bool:
    return not entry.name.startswith(".") and entry.name.lower() not in _SYSTEM_FILES


def find(tree: Tree, *suffixes: str) -> list[Path]:
    """The files whose names end in one of the suffixes, in any letter case."""
    return [
        folder / name
        for folder, names in tree.items()
        for name in names
        if name.lower().endswith(suffixes)
    ]
