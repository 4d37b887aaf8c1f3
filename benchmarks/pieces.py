"""Works through a list of commands a few minutes at a time, and keeps one file of their results."""

import contextlib
import json
import os
import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from fsl_jax import files

DONE, FAILED, UNFINISHED = 0, 1, 3


class Task(NamedTuple):
    name: str
    command: Sequence[str]
    read: Callable[[], dict[str, Any]] | None = None  # Reads its figures once it has succeeded.
    minutes: float = 0  # The time that it needs if it cannot resume, and otherwise 0.


def run_piece(tasks: Sequence[Task], logs: Path, results: Path, minutes: float) -> int:
    """Runs one piece of the work: it resumes the tasks, and returns within `minutes`.

    A task that fails does not hold up the others. It is tried again once all have had their turn.
    """
    deadline = time.monotonic() + 60 * minutes
    records = json.loads(results.read_text()) if results.exists() else {}

    def with_status(*statuses: str | None) -> list[Task]:
        return [task for task in tasks if records.get(task.name, {}).get("status") in statuses]

    files.make_folder(logs)
    files.make_folder(results.parent)
    for number, task in enumerate(with_status(None, "unfinished") or with_status("failed")):
        left = deadline - time.monotonic()
        # In the last tenth of a piece, a task would do little more than start up.
        if number and left < 60 * max(task.minutes, minutes / 10):
            print(f"{task.name}: left for the next piece", flush=True)
            break
        print(f"{task.name}: running", flush=True)
        start, log = time.monotonic(), logs / f"{task.name}.log"
        status = _run(task.command, log, left)
        # A task that cannot resume, and that a whole piece was too short for, would never end.
        record = _outcome(task, status, log, had_whole_piece=bool(task.minutes) and not number)
        before = records.get(task.name, {})
        record["seconds"] = round(before.get("seconds", 0) + time.monotonic() - start, 1)
        record["starts"] = before.get("starts", 0) + 1
        records[task.name] = record
        files.write_json(results, records)
        print(f"{task.name}: {record['status']}", flush=True)
        if record["status"] == "unfinished":
            break
    return (
        UNFINISHED if with_status(None, "unfinished") else FAILED if with_status("failed") else DONE
    )


def _run(command: Sequence[str], log: Path, seconds: float) -> int | None:
    """The command's exit status, or None if its time ran out. Its own children end with it."""
    with log.open("ab") as file:
        process = subprocess.Popen(command, stdout=file, stderr=file, start_new_session=True)
    try:
        return process.wait(seconds)
    except subprocess.TimeoutExpired:
        return None
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _outcome(task: Task, status: int | None, log: Path, *, had_whole_piece: bool) -> dict[str, Any]:
    if status is None and not had_whole_piece:
        return {"status": "unfinished"}
    if status == 0:
        try:
            return {"status": "done", **(task.read() if task.read else {})}
        except (OSError, ValueError, LookupError) as error:
            return {"status": "failed", "reason": f"its figures cannot be read: {error!r}"}
    reason = "it needs more --minutes" if status is None else f"exit status {status}"
    return {"status": "failed", "reason": reason, "log": log.read_text(errors="replace")[-1500:]}
