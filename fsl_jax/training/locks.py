"""Keeps a second run out of a workdir, and lets one in after the first has died in any way."""

import contextlib
import itertools
import os
import threading
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

import filelock

from fsl_jax import files, hosts
from fsl_jax.errors import InputError, StorageError, log
from fsl_jax.scratch import held

_BEAT = 5.0  # The seconds between two renewals of a lease.
_SILENT_BEATS = 6  # A run that misses so many renewals counts as dead.


@contextlib.contextmanager
def locked(workdir: Path) -> Iterator[None]:
    """Every host enters this, and the lead holds the lock for all."""
    with contextlib.ExitStack() as stack:
        hosts.on_lead(lambda: stack.enter_context(_lock(workdir)))
        yield


@contextlib.contextmanager
def _lock(workdir: Path) -> Iterator[None]:
    taken = InputError(f"another process is training in {workdir}.")
    files.make_folder(workdir)
    if files.is_remote(workdir):
        with _leased(workdir / ".lease", taken):
            yield
        return
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(held(workdir / ".lock", blocking=False))
        except filelock.Timeout:
            raise taken from None
        yield


@contextlib.contextmanager
def _leased(path: Path, taken: InputError) -> Iterator[None]:
    """Cloud Storage has no locks, so a live run keeps rewriting a file. No clocks need agree."""

    def read() -> bytes:
        with contextlib.suppress(FileNotFoundError):
            return path.read_bytes()
        return b""

    if before := read():
        log.info(f"Waiting to see whether the last run in {path.parent} lives.")
        for _ in range(_SILENT_BEATS):
            time.sleep(_BEAT)
            if read() not in (before, b""):
                raise taken
    name, done = uuid.uuid4().hex.encode(), threading.Event()
    path.write_bytes(name)
    time.sleep(_BEAT / 2)  # If two runs start together, the one that wrote last goes on.
    if read() != name:
        raise taken

    def renew() -> None:
        for beat in itertools.count():
            with contextlib.suppress(Exception):  # The next beat may get through.
                if not (read() or name).startswith(name):
                    log.info(f"Another run has taken over {path.parent}.")
                    return _die()
                path.write_bytes(b"%s %d" % (name, beat))
            if done.wait(_BEAT):
                return

    (thread := threading.Thread(target=renew, daemon=True)).start()
    try:
        yield
    finally:
        done.set()
        thread.join()
        with contextlib.suppress(StorageError):  # A lease that is left behind runs out.
            if read().startswith(name):
                path.unlink()


def _die() -> None:
    """Exits at once, because an orderly stop would save into what is now another run's folder."""
    os._exit(1)
