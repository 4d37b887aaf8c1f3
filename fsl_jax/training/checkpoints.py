"""Saves the whole train state with Orbax, keeps the newest two checkpoints, and restores one.

Orbax's `CheckpointManager` writes in the background, but only into a local scratch folder. In
Cloud Storage it would bypass `CloudPath`, and take a failed request for a missing checkpoint. So
moving a checkpoint into the workdir, marking it as unfinished meanwhile, and removing older ones
are done here, in the same way for local and remote workdirs.
"""

import contextlib
import functools
import hashlib
import logging
import sys
from collections.abc import Iterator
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
_MANIFEST = "manifest.json"  # It holds the format's version and each file's SHA-256.


class _Damaged(Exception):
    """A checkpoint's files are not those that were saved. A read error is not damage."""


def restore_or_start(workdir: Path, recipe: Recipe) -> TrainState:
    """Restores the newest checkpoint that is whole, and moves newer ones to `damaged/`."""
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
        for step, problem in damaged.items():
            aside = workdir / "damaged" / str(step)
            files.remove(aside)
            files.move(folder / str(step), aside)
            log.info(f"The checkpoint {problem}. Going on from the one before.")
        files.make_folder(folder)
        for marker in list(folder.glob(f"*{UNFINISHED}")):  # A killed run left these behind.
            _remove(folder / marker.stem)

    hosts.on_lead(tidy)
    return initial_state(recipe) if state is None else devices.put(state, devices.replicated())


class Saver:
    """Every host calls it, but each has all of the state, so the lead alone writes."""

    def __init__(self, workdir: Path):
        self._workdir, self._pending = workdir, contextlib.ExitStack()

    def save(self, state: TrainState) -> None:
        """Starts a save. A state that has diverged is refused, as it would push out a good one."""
        if not _is_finite(state):
            raise FloatingPointError(f"the weights are not finite after step {state.step}.")
        with hosts.sync_errors():
            self.wait()
            if hosts.is_lead():
                copy = jax.tree.map(np.array, jax.device_get(state))  # The next step consumes it.
                self._pending.enter_context(_saving(self._workdir, copy))

    def wait(self) -> None:
        """Waits for the last save, and raises any error that it ran into."""
        self._pending.close()


@jax.jit
def _is_finite(state: TrainState) -> jax.Array:
    """A term's state may hold infinities on purpose, as a running minimum does at first."""
    faults = [
        jnp.isnan(leaf) if path[0] == jax.tree_util.GetAttrKey("terms") else ~jnp.isfinite(leaf)
        for path, leaf in jax.tree.leaves_with_path(state)
    ]
    return ~jnp.array([each.any() for each in faults]).any()


@contextlib.contextmanager
def _saving(workdir: Path, state: TrainState) -> Iterator[None]:
    """Starts to save in the background. The end of the block waits for that."""
    folder, step = workdir / "checkpoints", int(state.step)
    _silence_repeated_errors()
    try:
        with scratch_folder(None if files.is_remote(folder) else folder) as scratch:
            background = ocp.AsyncOptions(
                timeout_secs=24 * 3600,  # A slow upload must not count as a failure.
                post_finalization_callback=lambda: _publish(scratch, workdir, step),
            )
            options = ocp.CheckpointManagerOptions(
                create=False, async_options=background, multiprocessing_options=_this_host_only()
            )
            with ocp.CheckpointManager(scratch.resolve(), options=options) as manager:
                manager.save(step, args=ocp.args.StandardSave(state))
                yield
    except (OSError, ValueError) as error:  # TensorStore raises ValueError when it cannot write.
        kept = saved_steps(workdir)
        raise OSError(
            f"cannot save step {step} in {folder}. Is the disk full? "
            + (f"Step {kept[-1]} is kept, and the same command goes on from it. " if kept else "")
            + f"({brief(error)})"
        ) from error


def _publish(scratch: Path, workdir: Path, step: int) -> None:
    """Moves what Orbax has written into the workdir, with a manifest, and removes older steps."""
    (written,) = scratch.glob("*/default")
    files.move(written, (checkpoint := scratch / "checkpoint") / "default")
    paths = filter(Path.is_file, sorted(checkpoint.rglob("*")))
    hashes = {path.relative_to(checkpoint).as_posix(): _sha256(path) for path in paths}
    files.write_json(checkpoint / _MANIFEST, {"format_version": FORMAT_VERSION, "sha256": hashes})
    with _marked_unfinished(target := workdir / "checkpoints" / str(step)):
        files.move(checkpoint, target)
    for old in saved_steps(workdir)[:-2]:
        _remove(target.with_name(str(old)))


def _remove(checkpoint: Path) -> None:
    with _marked_unfinished(checkpoint):
        files.remove(checkpoint)


@contextlib.contextmanager
def _marked_unfinished(checkpoint: Path) -> Iterator[None]:
    """If the block is cut short, the marker stays, so half a checkpoint never passes for one."""
    (marker := checkpoint.with_suffix(UNFINISHED)).write_bytes(b"")
    yield
    marker.unlink()


@functools.cache
def _silence_repeated_errors() -> None:
    """Hides the tracebacks that Orbax and TensorStore print besides raising a failed save's error.

    TensorStore's may come at any time afterwards, so this is never undone.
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
    with scratch_folder() if files.is_remote(path) else contextlib.nullcontext(path) as local:
        if files.is_remote(path):
            files.copy_folder(path, local)
        verified = _MANIFEST in files.names_in(local)  # Version 0.1 wrote no manifest.
        version = _verify(local, path) if verified else 1
        try:
            with ocp.StandardCheckpointer(multiprocessing_options=_this_host_only()) as reader:
                read = functools.partial(reader.restore, local.resolve() / "default")
                return migrations.restore_state(read, like, version)
        except (FileNotFoundError, ValueError, LookupError, TypeError) as error:
            if not verified:
                raise _Damaged(brief(error)) from error
            raise OSError(
                f"cannot restore {path}, whose files are whole ({brief(error)})."
            ) from error


def _verify(local: Path, path: Path) -> int:
    """Checks `local`, the files of checkpoint `path`, and returns the version of their format."""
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


def _this_host_only() -> Any:
    host = jax.process_index()
    return ocp.options.MultiprocessingOptions(
        primary_host=host, active_processes={host}, barrier_sync_key_prefix=f"host{host}"
    )


def _sha256(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()
