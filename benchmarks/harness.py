"""Times several sides in turn, so that all meet the same load on the machine.

Each lives in a process of its own, which keeps its memory and its threads apart.
"""

import contextlib
import importlib
import os
import resource
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any, NamedTuple
from unittest import mock

Figures = dict[str, Any]


class Job(NamedTuple):
    """What a side builds. Its functions return only once the device has finished."""

    warm_up: Callable[[], object]  # Compiles whatever needs it.
    run: Callable[[], Figures]  # One round: the `count` of what it did, and any other figures.
    device: Callable[[], tuple[str, int | None]]  # Its name, and the peak bytes of an accelerator.


class Side(NamedTuple):
    builder: str  # "module:function", imported only in the side's process.
    arguments: tuple
    untuned: bool = False  # Gets none of the environment's allocator settings.


def compare(sides: dict[str, Side], rounds: int) -> dict[str, Figures]:
    """Each side's `rate` a second (the median of `rates`), its warm-up and its peak memory."""
    with contextlib.ExitStack() as stack:
        workers = {name: stack.enter_context(_worker(side)) for name, side in sides.items()}
        devices = [worker.submit(_device).result()["device"] for worker in workers.values()]
        if len({"cpu" in device for device in devices}) > 1:
            sys.exit(f"Only some sides run on the CPU: {'; '.join(devices)}.")
        warm_ups = {name: worker.submit(_warm_up).result() for name, worker in workers.items()}
        runs: dict[str, list[Figures]] = {name: [] for name in sides}
        for _ in range(rounds):
            for name, worker in workers.items():
                runs[name].append(worker.submit(_run).result())
        return {
            name: {key: statistics.median(run[key] for run in runs[name]) for key in runs[name][0]}
            | {"rates": [run["rate"] for run in runs[name]], "warm_up_seconds": warm_ups[name]}
            | worker.submit(_device).result()
            for name, worker in workers.items()
        }


@contextlib.contextmanager
def _worker(side: Side) -> Iterator[ProcessPoolExecutor]:
    allocator = ("GLIBC_TUNABLES", "LD_PRELOAD", "MALLOC_") if side.untuned else ()
    environment = {key: value for key, value in os.environ.items() if not key.startswith(allocator)}
    environment["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # The sides share a GPU.
    with ProcessPoolExecutor(1, get_context("spawn")) as worker:
        with mock.patch.dict(os.environ, environment, clear=True):
            worker.submit(_build, side).result()
        yield worker


_job: Job  # This process's.


def _build(side: Side) -> None:
    global _job
    module, _, function = side.builder.partition(":")
    _job = getattr(importlib.import_module(module), function)(*side.arguments)


def _warm_up() -> float:
    start = time.perf_counter()
    _job.warm_up()
    return time.perf_counter() - start


def _run() -> Figures:
    start = time.perf_counter()
    figures = _job.run()
    return figures | {"rate": figures["count"] / (time.perf_counter() - start)}


def _device() -> Figures:
    name, peak = _job.device()
    unit = 1 if sys.platform == "darwin" else 1024
    peak = peak or resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
    return {"device": name, "peak_gb": peak / 1e9}
