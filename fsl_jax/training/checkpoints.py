"""Orbax checkpoints of the whole train state, of which the newest two are kept.

Every host has all of the state, so the lead alone saves it, and Orbax sees only its local disk.
"""

import contextlib
import functools
import hashlib
import logging
import shutil
import sys
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp

from fsl_jax import devices, files, hosts, migrations
from fsl_jax.errors import InputError, brief, log
from fsl_jax.scratch import scratch_folder
from fsl_jax.training.recipe import Recipe
from fsl_jax.training.saved import UNFINISHED, saved_steps
from fsl_jax.training.state import TrainState, abstract_state, initial_state

FORMAT_VERSION = 2
_MANIFEST = "manifest.json"  # The format, and each file's SHA-256. The earliest have none.
_WRITING = ".writing"  # In a local workdir, Orbax writes in this folder beside the checkpoints.


class _Damaged(Exception):
    """A checkpoint's files are not those that were saved. Failing to read them is not that."""


def restore_or_start(workdir: Path, recipe: Recipe) -> TrainState:
    """The newest checkpoint that is whole. Newer ones are moved to `damaged`."""
    folder, steps, damaged = workdir / "checkpoints", saved_steps(workdir), {}
    state = None
    with hosts.sync_errors():
        for step in reversed(steps):
            try:
                state = _read(folder / str(step), recipe)
                break
            except _Damaged as error:
                damaged[step] = f"{folder / str(step)} is damaged ({error})"
        if steps and state is None:
            raise InputError(
                f"the checkpoint {damaged[steps[-1]]}, and there is no whole one before it. "
                "Put a copy back, or choose another `workdir`."
            )
    if len(set(hosts.gather(np.array(-1 if state is None else state.step)))) > 1:
        raise InputError(f"the hosts find different checkpoints in {folder}. They must share it.")

    def tidy() -> None:
        for step, what in damaged.items():
            aside = workdir / "damaged" / str(step)
            files.remove(aside)
            files.move(folder / str(step), aside)
            log.info(f"The checkpoint {what}. Going on from the one before.")
        files.make_folder(folder)
        files.remove(folder / _WRITING)  # Left behind by a run that was killed while saving.
        for marker in list(folder.glob(f"*{UNFINISHED}")):
            _remove(folder, int(marker.stem))

    hosts.on_lead(tidy)
    return initial_state(recipe) if state is None else devices.put(state, devices.replicated())


class Saver:
    """Writes in the background. Every host calls it, and closing it waits."""

    def __init__(self, workdir: Path):
        self._workdir, self._thread = workdir, ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None

    def save(self, state: TrainState) -> None:
        """Saves, unless that would push out good state for one that has diverged."""
        if not _is_finite(state):
            raise FloatingPointError(f"the weights are not finite after step {state.step}.")
        with hosts.sync_errors():
            self.wait()
        if hosts.is_lead():
            copy = jax.tree.map(np.array, jax.device_get(state))  # The next call consumes it.
            self._writing = self._thread.submit(_write, self._workdir, copy)

    def wait(self) -> None:
        """Raises whatever the last save ran into."""
        writing, self._writing = self._writing, None
        if writing:
            writing.result()

    def close(self) -> None:
        with self._thread:
            self.wait()


@jax.jit
def _is_finite(state: TrainState) -> jax.Array:
    return jnp.array([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(state)]).all()


def _write(workdir: Path, state: TrainState) -> None:
    folder, step = workdir / "checkpoints", int(state.step)
    _silence_repeated_errors()
    try:
        (marker := folder / f"{step}{UNFINISHED}").write_bytes(b"")
        with _on_disk(folder) as local:
            with _orbax(local) as manager:
                manager.save(step, args=ocp.args.StandardSave(state))
            written = local / str(step)
            paths = filter(Path.is_file, sorted(written.rglob("*")))
            hashes = {path.relative_to(written).as_posix(): _sha256(path) for path in paths}
            manifest = {"format_version": FORMAT_VERSION, "sha256": hashes}
            files.write_json(written / _MANIFEST, manifest)
            files.move(written, folder / str(step))
        marker.unlink()
    except (OSError, ValueError) as error:  # TensorStore's are ValueErrors.
        with contextlib.suppress(OSError):
            _remove(folder, step)
        kept = saved_steps(workdir)
        raise OSError(
            f"cannot save step {step} in {folder}. Is the disk full? "
            + (f"Step {kept[-1]} is kept, and the same command goes on from it. " if kept else "")
            + f"({brief(error)})"
        ) from error
    for old in saved_steps(workdir)[:-2]:
        _remove(folder, old)


@functools.cache
def _silence_repeated_errors() -> None:
    """When a save fails, Orbax raises the error, but its threads also print tracebacks.

    So does TensorStore, for each array that it was still writing. Those may come at any time
    afterwards, so this is never undone.
    """
    logging.getLogger("absl").addFilter(
        lambda line: not (line.exc_info and "orbax" in line.pathname)
    )
    report = sys.unraisablehook

    def report_others(unraisable: Any) -> None:
        if str(unraisable.exc_value) != "Event loop is closed":
            report(unraisable)

    sys.unraisablehook = report_others


def _read(path: Path, recipe: Recipe) -> TrainState:
    like = jax.tree.map(lambda x: np.empty(x.shape, x.dtype), abstract_state(recipe))
    with _downloaded(path) as local:
        verified = _MANIFEST in files.names_in(local)
        version = _verify(local, path) if verified else 1
        try:
            with ocp.StandardCheckpointer(multiprocessing_options=_alone()) as reader:
                read = functools.partial(reader.restore, local.resolve() / "default")
                return migrations.restore_state(read, like, version)
        except (FileNotFoundError, ValueError, LookupError, TypeError) as error:
            if not verified:
                raise _Damaged(brief(error)) from error
            raise OSError(
                f"cannot restore {path}, whose files are whole ({brief(error)})."
            ) from error


def _verify(local: Path, path: Path) -> int:
    """Compares the checkpoint `path`, or its copy `local`, with its manifest; gives its format."""
    try:
        manifest = files.read_json(local / _MANIFEST)
        files.refuse_newer(path, manifest["format_version"], FORMAT_VERSION)
        hashes = dict(manifest["sha256"])
    except InputError:
        raise
    except (ValueError, LookupError, TypeError) as error:
        raise _Damaged(f"{_MANIFEST} is not valid") from error
    for name, expected in hashes.items():
        if not (local / name).is_file():
            raise _Damaged(f"{name} is missing")
        if _sha256(local / name) != expected:
            raise _Damaged(f"{name} has changed")
    return manifest["format_version"]


@contextlib.contextmanager
def _downloaded(path: Path) -> Iterator[Path]:
    if not files.is_remote(path):
        yield path
        return
    with scratch_folder() as local:
        files.copy_folder(path, local)
        yield local


def _remove(folder: Path, step: int) -> None:
    """Marked first, so that half a checkpoint never passes for one."""
    marker = folder / f"{step}{UNFINISHED}"
    if not marker.exists():
        marker.write_bytes(b"")
    files.remove(folder / str(step))
    marker.unlink()


@contextlib.contextmanager
def _on_disk(folder: Path) -> Iterator[Path]:
    """An empty local folder, from which a move into `folder` costs least."""
    if files.is_remote(folder):
        with scratch_folder() as local:
            yield local.resolve()
        return
    (local := folder / _WRITING).mkdir()
    try:
        yield local.resolve()
    finally:
        shutil.rmtree(local, ignore_errors=True)


def _orbax(folder: Path) -> Any:
    options = ocp.CheckpointManagerOptions(
        create=False, enable_async_checkpointing=False, multiprocessing_options=_alone()
    )
    return ocp.CheckpointManager(folder, options=options)


def _alone() -> Any:
    host = jax.process_index()
    return ocp.options.MultiprocessingOptions(
        primary_host=host, active_processes={host}, barrier_sync_key_prefix=f"host{host}"
    )


def _sha256(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()
