"""Temporary folders that are cleaned up later if their process is killed."""

import contextlib
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path

import filelock

_PREFIX = ".fsl-jax-"


@contextlib.contextmanager
def scratch_folder(parent: Path | None = None) -> Iterator[Path]:
    """Yields an empty folder in `parent`, or else in the system's temporary folder.

    Its owner holds a lock beside it, which the system frees however the process ends. So the next
    call in the same `parent` can tell which folders are abandoned, and removes those.
    """
    parent = parent or Path(tempfile.gettempdir())
    remove_abandoned(parent)
    with _locked_folder(parent / f"{_PREFIX}{uuid.uuid4().hex}.lock", blocking=True) as folder:
        folder.mkdir(mode=0o700)
        yield folder


def remove_abandoned(parent: Path) -> None:
    for lock in list(parent.glob(f"{_PREFIX}*.lock")):
        with contextlib.suppress(OSError), _locked_folder(lock, blocking=False):
            pass  # An error means that its owner is alive, or is another user.


@contextlib.contextmanager
def held(lock: Path, *, blocking: bool) -> Iterator[None]:
    """Holds a lock whose file is removed afterwards. Raises `filelock.Timeout` if it is taken."""
    with filelock.FileLock(lock).acquire(blocking=blocking):
        try:
            yield
        finally:
            with contextlib.suppress(OSError):  # Windows cannot remove an open file.
                lock.unlink()


@contextlib.contextmanager
def _locked_folder(lock: Path, *, blocking: bool) -> Iterator[Path]:
    with held(lock, blocking=blocking):
        try:
            yield lock.with_suffix("")
        finally:
            shutil.rmtree(lock.with_suffix(""), ignore_errors=True)
