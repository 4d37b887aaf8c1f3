"""Paths, atomic writes, and JSON files that carry the version of their format.

Workdirs and models may be in Cloud Storage. Their paths are then `CloudPath`s.
"""

import contextlib
import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any, cast

from fsl_jax.cloud import PREFIX, CloudPath
from fsl_jax.errors import InputError
from fsl_jax.scratch import scratch_folder

PathLike = str | os.PathLike[str]

# These mean bad input. Unlike the errors of a failing disk or network, a retry would not help.
_UNUSABLE = FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError


def local_path(path: PathLike) -> Path:
    """Expands `~` and refuses a URL, which `Path` alone would take for a local folder."""
    if "://" in os.fspath(path):
        raise InputError(f"{path} is a URL. Only workdirs, models and results may be gs:// paths.")
    return Path(os.path.expanduser(path))  # noqa: PTH111 (Path's own raises for an unknown user)


def any_path(path: PathLike) -> Path:
    """The path that the user gave, which may be local or in Cloud Storage."""
    if not is_remote(path):
        return local_path(path)
    remote = CloudPath(path)
    # Only a path fresh from the user is checked. Later on, a denial does not mean bad input.
    if not isinstance(path, CloudPath):
        remote.check_access()
    return cast(Path, remote)


def is_remote(path: PathLike) -> bool:
    return os.fspath(path).startswith(PREFIX)


def cache_folder() -> Path:
    return local_path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "fsl_jax"


def make_folder(folder: Path) -> None:
    """Creates a folder that the user chose, and checks that it can be written."""
    if is_remote(folder):  # Cloud Storage has no folders, and mkdir could create a bucket.
        return
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot use {folder} as a folder: {error.strerror}.") from error
    if not os.access(folder, os.W_OK):
        raise InputError(f"cannot write in {folder}: permission denied.")


def names_in(folder: Path) -> list[str]:
    """The sorted names in a folder, or none if it does not exist."""
    return sorted(path.name for path in folder.iterdir()) if folder.is_dir() else []


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a temporary file name; the file replaces the local `path` if the block succeeds."""
    with scratch_folder(path.parent) as scratch:
        yield (temporary := scratch / path.name)
        to_disk(temporary)
        temporary.replace(path)


def write(path: Path, content: bytes) -> None:
    """Writes a file so that it is never seen half written. Cloud Storage does that by itself."""
    with (
        naming(path),
        contextlib.nullcontext(path) if is_remote(path) else replacing(path) as target,
    ):
        target.write_bytes(content)


@contextlib.contextmanager
def naming(path: Path) -> Iterator[None]:
    """Adds `path` to the errors of a block that writes it, as a full disk's error names no file."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error


def write_json(path: Path, content: dict[str, Any]) -> None:
    write(path, (json.dumps(content, indent=2) + "\n").encode())


def copy_folder(source: Path, target: Path) -> None:
    make_folder(target)
    for name in names_in(source):
        if (source / name).is_dir():
            copy_folder(source / name, target / name)
        else:
            (target / name).write_bytes((source / name).read_bytes())


def move(source: Path, target: Path) -> None:
    """Moves a folder. Local files are flushed first, so that they survive a power cut."""
    if is_remote(source) or is_remote(target):
        copy_folder(source, target)
        remove(source)
        return
    for path in filter(Path.is_file, source.rglob("*")):
        to_disk(path)
    make_folder(target.parent)
    source.rename(target)


def remove(folder: Path) -> None:
    if folder.exists():
        cast(Any, folder).rmtree() if is_remote(folder) else shutil.rmtree(folder)


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def read_versioned_json(path: Path, newest: int) -> dict[str, Any]:
    """Reads one of our own files, unless its `format_version` is past `newest`."""
    try:
        content = read_json(path)
        version = int(content["format_version"])
    except (*_UNUSABLE, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged or was not written by fsl-jax.") from error
    refuse_newer(path, version, newest)
    return content


def refuse_newer(path: Path, version: int, newest: int) -> None:
    if version > newest:
        raise InputError(f"{path} was written by a newer fsl-jax. Upgrade to read it.")


def to_disk(path: Path) -> None:
    """Waits until the system has written a file to the disk."""
    with path.open("rb") as file:
        os.fsync(file.fileno())
