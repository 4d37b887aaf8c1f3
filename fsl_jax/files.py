"""Files that are either whole or absent, and that say which format they are in."""

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fsl_jax.errors import InputError

PathLike = str | os.PathLike[str]


def local_path(path: PathLike) -> Path:
    """A path as the user typed it. `Path` alone would turn gs://bucket into a local folder."""
    if "://" in os.fspath(path):
        raise InputError(f"{path} is a URL, and only local paths are supported.")
    return Path(os.path.expanduser(path))  # noqa: PTH111 (Path's own raises for an unknown user)


def make_folder(folder: Path) -> None:
    """Creates a folder that the user chose, and checks that it can be written."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot use {folder} as a folder: {error.strerror}.") from error
    if not os.access(folder, os.W_OK):
        raise InputError(f"cannot write in {folder}: permission denied.")


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a temporary file name; the file replaces `path` if the block succeeds."""
    temporary = path.with_name(f".{os.getpid()}.{path.name}")
    try:
        yield temporary
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_json(path: Path, content: dict[str, Any]) -> None:
    with replacing(path) as temporary:
        temporary.write_text(json.dumps(content, indent=2) + "\n")


def read_versioned_json(path: Path, newest: int) -> dict[str, Any]:
    """Reads one of our own files, unless its `format_version` is past `newest`."""
    try:
        content = json.loads(path.read_bytes())
        too_new = content["format_version"] > newest
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged or was not written by fsl-jax.") from error
    if too_new:
        raise InputError(f"{path} was written by a newer fsl-jax. Upgrade to read it.")
    return content
