"""Copies or links classified photos into a folder for each class. The photos are only read."""

import itertools
import re
import shutil
from collections.abc import Iterable
from pathlib import Path

from fsl_jax import files
from fsl_jax.errors import InputError

STRANGERS = "(none of these)"
# No class's folder can be called `STRANGERS`, be hidden, or lie outside the folder.
_UNSAFE = re.compile(r'[\x00-\x1f\\/:*?"<>|%]|^[.(]|[. ]$')
_MOST_BYTES = 240  # File systems allow 255 in a name.


def check_folder(folder: Path, inputs: Iterable[Path]) -> None:
    """Refuses a folder before any work is done."""
    if files.names_in(folder):
        raise InputError(
            f"{folder} is not empty, and its photos may be sorted by older labels. "
            "Choose a new folder for `sort_into`."
        )
    for given in inputs:
        if folder.resolve().is_relative_to(given.resolve()):
            raise InputError(
                f"{folder} lies in {given}, where the next run would read its photos. "
                "Choose another folder for `sort_into`."
            )
    files.make_folder(folder)


def sort_into(folder: Path, labelled: Iterable[tuple[str, str | None]], *, link: bool) -> None:
    """Takes paths with their labels. Photos of one name become `a.jpg`, `a.1.jpg` and so on."""
    for path, label in labelled:
        (own := folder / (STRANGERS if label is None else _folder_name(label))).mkdir(exist_ok=True)
        photo = Path(path)
        for number in itertools.count():
            target = own / (f"{photo.stem}.{number}{photo.suffix}" if number else photo.name)
            try:  # Both ways fail if the name is taken.
                if link:
                    target.symlink_to(photo.resolve())
                else:
                    target.touch(exist_ok=False)
                    shutil.copy2(photo, target)
                break
            except FileExistsError:
                continue


def _folder_name(label: str) -> str:
    """The label, with each character that a folder cannot have written as in a URL."""
    name = _UNSAFE.sub(lambda match: f"%{ord(match[0]):02X}", label)
    return name.encode(errors="replace")[:_MOST_BYTES].decode(errors="ignore")
