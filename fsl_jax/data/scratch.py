"""Hidden working folders in the data folder, which do not outlast a killed process for good."""

import contextlib
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path

import filelock

_PREFIX, _LOCK = ".unpacked-", ".lock"


@contextlib.contextmanager
def scratch_folder(home: Path) -> Iterator[Path]:
    """A new folder in `home`, which goes when the block ends."""
    folder = home / f"{_PREFIX}{uuid.uuid4().hex}"
    with _locked_then_removed(folder):
        folder.mkdir()
        yield folder


def remove_abandoned(home: Path) -> None:
    """Removes the folders of killed processes. One that is still running holds a lock."""
    for name in {path.name.removesuffix(_LOCK) for path in home.glob(f"{_PREFIX}*")}:
        with contextlib.suppress(OSError), _locked_then_removed(home / name):
            pass


@contextlib.contextmanager
def _locked_then_removed(folder: Path) -> Iterator[None]:
    lock = folder.with_name(folder.name + _LOCK)
    with filelock.FileLock(lock, timeout=0):
        try:
            yield
        finally:
            shutil.rmtree(folder, ignore_errors=True)
            lock.unlink(missing_ok=True)
