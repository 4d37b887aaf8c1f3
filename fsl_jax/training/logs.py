"""`metrics.jsonl` and TensorBoard events."""

import json
import time
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.event_file_writer import EventFileWriter

from fsl_jax import files
from fsl_jax.errors import InputError


class MetricLog:
    """Continues a workdir's logs after `step`, dropping what a cut-off run logged past it."""

    def __init__(self, workdir: Path, step: int):
        self._path = workdir / "metrics.jsonl"
        # What follows the last newline is empty, or a line that was cut short.
        lines = self._path.read_text().split("\n")[:-1] if self._path.exists() else []
        try:
            kept = [f"{line}\n" for line in lines if line and json.loads(line)["step"] <= step]
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{self._path} is damaged. Mend it, or move it away.") from error
        with files.replacing(self._path) as temporary:
            temporary.write_text("".join(kept))
        self._events = EventFileWriter(str(workdir / "tensorboard"))
        restart = SessionLog(status=SessionLog.START)  # TensorBoard then drops those steps too.
        self._events.add_event(Event(wall_time=time.time(), step=step + 1, session_log=restart))

    def write(self, step: int, metrics: dict[str, float]) -> None:
        with self._path.open("a") as file:
            file.write(json.dumps({"step": step, **metrics}) + "\n")
        values = [Summary.Value(tag=tag, simple_value=value) for tag, value in metrics.items()]
        self._events.add_event(
            Event(wall_time=time.time(), step=step, summary=Summary(value=values))
        )
        self._events.flush()

    def close(self) -> None:
        self._events.close()
