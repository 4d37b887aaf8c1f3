"""`metrics.jsonl` and TensorBoard events."""

import contextlib
import json
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from fsl_jax import files, hosts
from fsl_jax.errors import InputError
from fsl_jax.scratch import scratch_folder

_NAME = "metrics.jsonl"


def read_metrics(workdir: files.PathLike) -> list[dict[str, float]]:
    """The lines of a run's `metrics.jsonl` so far."""
    path = files.any_path(workdir) / _NAME
    try:
        # What follows the last newline is empty, or a line that was cut short.
        lines = [json.loads(line) for line in path.read_bytes().split(b"\n")[:-1] if line]
        return [line | {"step": int(line["step"])} for line in lines]
    except FileNotFoundError as error:
        raise InputError(f"{workdir} holds no run.") from error
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged. Mend it, or move it away.") from error


class Log:
    """A log that writes nothing, for the hosts other than the lead."""

    def write(self, step: int, metrics: dict[str, float]) -> None:
        pass

    def flush(self) -> None:
        """Makes sure that the workdir has every line."""


class _Files(Log):
    """Writes in the folder `local`. That is the workdir, or a stand-in if the workdir is remote."""

    def __init__(self, workdir: Path, local: Path, step: int):
        self._workdir, self._local = workdir, local
        self._events = local / "tensorboard" / f"events.out.tfevents.{time.time():.6f}"
        files.make_folder(self._events.parent)
        self._event(file_version="brain.Event:2")
        # This event makes TensorBoard drop the steps that a stopped run logged past `step`.
        self._event(step=step + 1, session_log=SessionLog(status=SessionLog.START))

    def write(self, step: int, metrics: dict[str, float]) -> None:
        with files.naming(path := self._local / _NAME), path.open("a") as file:
            file.write(json.dumps({"step": step, **metrics}) + "\n")
        values = [Summary.Value(tag=tag, simple_value=value) for tag, value in metrics.items()]
        self._event(step=step, summary=Summary(value=values))

    def flush(self) -> None:
        if self._local == self._workdir:
            files.to_disk(self._local / _NAME)
        else:
            files.copy_folder(self._local, self._workdir)

    def _event(self, **fields: Any) -> None:
        # TensorBoard's own writer has a thread, which would print a traceback on a full disk.
        with files.naming(self._events), self._events.open("ab") as file:
            RecordWriter(file).write(Event(wall_time=time.time(), **fields).SerializeToString())


@contextlib.contextmanager
def open_log(workdir: Path, step: int) -> Iterator[Log]:
    """Continues a workdir's logs after `step`, dropping what a cut-off run logged past it."""
    if not hosts.is_lead():
        yield Log()
        return
    lines = read_metrics(workdir) if (workdir / _NAME).exists() else []
    with contextlib.ExitStack() as stack:
        local = workdir
        if files.is_remote(workdir):
            local = stack.enter_context(scratch_folder())
        kept = (json.dumps(line) + "\n" for line in lines if line["step"] <= step)
        files.write(local / _NAME, "".join(kept).encode())
        log = _Files(workdir, local, step)
        log.flush()
        yield log
