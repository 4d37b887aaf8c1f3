"""Lets several processes act as one run. All of these functions work on a single process too.

All hosts must call these in the same order, and from their main threads.
"""

import contextlib
import hashlib
import math
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import jax
import numpy as np
from jax.experimental import multihost_utils

from fsl_jax import files
from fsl_jax.errors import InputError

_LOOPBACK = "127.", "localhost:", "[::1]:"
_PATIENCE = 30  # Seconds that a host which has ended waits for the others to end.
_VISIBLE_WITHIN = 70  # Seconds. NFS remembers for up to 60 of them that a file was missing.
_TOKEN = ".hosts-"


def join_hosts(
    coordinator: str | None = None, processes: int | None = None, process: int | None = None
) -> None:
    """Makes this process one host of a run. Call it first, on every host.

    With no arguments, JAX finds the others, as it can on TPU VMs and under Slurm or Open MPI.

    Args:
        coordinator: HOST:PORT of process 0.
        processes: how many there are.
        process: which of them this is, from 0.
    """
    # JAX's own handler would swallow SIGTERM.
    jax.config.update("jax_enable_preemption_service", False)
    if coordinator is None and processes is None and process is None:
        try:
            return jax.distributed.initialize(shutdown_timeout_seconds=_PATIENCE)
        except ValueError as error:
            raise InputError(
                "JAX finds no cluster here. Give `coordinator`, `processes` and `process`."
            ) from error
    if coordinator is None or processes is None or process is None:
        raise InputError("give all of `coordinator`, `processes` and `process`, or none.")
    if not coordinator.rpartition(":")[2].isdigit() or ":" not in coordinator:
        raise InputError(f"`coordinator` must be HOST:PORT, not '{coordinator}'.")
    if not 0 <= process < processes:
        raise InputError(f"`process` must be from 0 to {processes - 1}, not {process}.")
    return jax.distributed.initialize(
        coordinator,
        processes,
        process,
        shutdown_timeout_seconds=_PATIENCE,
        cluster_detection_method="deactivate",  # It would ask cloud metadata servers.
        coordinator_bind_address=coordinator if coordinator.startswith(_LOOPBACK) else None,
    )


def is_lead() -> bool:
    """Whether this is the host that writes files and talks to the user."""
    return jax.process_index() == 0


def own_part(count: int) -> slice:
    """This host's share of so many items, which the hosts must divide."""
    size = count // jax.process_count()
    return slice(size * jax.process_index(), size * (jax.process_index() + 1))


def gather(value: np.ndarray) -> np.ndarray:
    """Every host's `value`, stacked. It returns once all have given theirs."""
    return np.asarray(multihost_utils.process_allgather(value)) if _several() else value[None]


def shared(work: Callable[[np.ndarray], np.ndarray], items: np.ndarray) -> np.ndarray:
    """Returns `work(items)`, which has a row for each item. Every host computes a part of it."""
    if not _several():
        return work(items)
    count = math.ceil(len(items) / jax.process_count()) * jax.process_count()
    return np.concatenate(gather(work(np.resize(items, count)[own_part(count)])))[: len(items)]


@contextlib.contextmanager
def sync_errors() -> Iterator[None]:
    """Waits for all hosts at the end of a block. If it failed on one, it fails on all."""
    try:
        yield
    except Exception as error:
        gather(np.array(2 if isinstance(error, InputError) else 1))
        raise
    if (outcomes := gather(np.array(0))).any():
        kind = InputError if outcomes.max() == 2 else OSError
        raise kind(f"process {outcomes.argmax()} cannot go on. Its log says why.")


def on_lead(write: Callable[[], object]) -> None:
    """Has one host do something to the files that all share, and the others wait for it."""
    with sync_errors():
        if is_lead():
            write()


def lead_first[T](work: Callable[[], T]) -> T:
    """Runs `work()` on the lead, and then on the other hosts, which find what it has stored."""
    results = []
    gather(np.array(0))  # The hosts connect at their first exchange, and do not wait long for that.
    for turn in (is_lead(), not is_lead()):
        with sync_errors():
            if turn:
                results.append(work())
    return results[0]


def all_see(path: Path) -> bool:
    """Waits until every host sees a file that the lead has written, and says whether they do."""
    for _ in range(_VISIBLE_WITHIN):
        with sync_errors():
            seen = path.exists()
        if gather(np.array(seen)).all():
            return True
        time.sleep(1)
    return False


def check_agreement(settings: str, folder: Path) -> None:
    """Refuses hosts that were given other settings, or that do not all see the one `folder`."""
    if not _several():
        return
    digests = gather(np.frombuffer(hashlib.sha256(settings.encode()).digest(), np.uint8))
    if (differ := (digests != digests[0]).any(axis=1)).any():
        raise InputError(f"process {differ.argmax()} has another config or data than process 0.")
    token = folder / (_TOKEN + gather(np.frombuffer(os.urandom(8), np.uint8))[0].tobytes().hex())

    def leave_token() -> None:
        files.make_folder(folder)
        for stale in list(folder.glob(f"{_TOKEN}*")):  # Left behind by a run that was killed here.
            stale.unlink()
        files.write(token, b"")

    on_lead(leave_token)
    seen = all_see(token)
    on_lead(token.unlink)
    if not seen:
        raise InputError(f"the hosts do not share {folder}. Choose a shared or a gs:// workdir.")


def _several() -> bool:
    return jax.process_count() > 1
