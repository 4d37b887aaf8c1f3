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
    read: Callable[[], dict[str, Any]] | None = None  # Its figures, once it has succeeded.
    minutes: float = 0  # What a task that cannot resume needs. 0 for one that can.


def run_piece(tasks: Sequence[Task], logs: Path, results: Path, minutes: float) -> int:
    """Goes on where the last piece stopped, and returns within `minutes`.

    A task that fails does not hold up the others. It is tried again once all have had their turn.
    """
    deadline = time.monotonic() + 60 * minutes
    records = json.loads(results.read_text()) if results.exists() else {}

    def having(*statuses: str | None) -> list[Task]:
        return [task for task in tasks if records.get(task.name, {}).get("status") in statuses]

    files.make_folder(logs)
    files.make_folder(results.parent)
    for number, task in enumerate(having(None, "unfinished") or having("failed")):
        left = deadline - time.monotonic()
        # A task would spend the last tenth of a piece on starting up.
        if number and left < 60 * max(task.minutes, minutes / 10):
            print(f"{task.name}: left for the next piece", flush=True)
            break
        print(f"{task.name}: running", flush=True)
        start, log = time.monotonic(), logs / f"{task.name}.log"
        status = _run(task.command, log, left)
        # One that cannot resume and had a whole piece would never end.
        record = _outcome(task, status, log, hopeless=bool(task.minutes) and not number)
        before = records.get(task.name, {})
        record["seconds"] = round(before.get("seconds", 0) + time.monotonic() - start, 1)
        record["starts"] = before.get("starts", 0) + 1
        records[task.name] = record
        files.write_json(results, records)
        print(f"{task.name}: {record['status']}", flush=True)
        if record["status"] == "unfinished":
            break
    return UNFINISHED if having(None, "unfinished") else FAILED if having("failed") else DONE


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


def _outcome(task: Task, status: int | None, log: Path, *, hopeless: bool) -> dict[str, Any]:
    if status is None and not hopeless:
        return {"status": "unfinished"}
    if status == 0:
        try:
            return {"status": "done", **(task.read() if task.read else {})}
        except (OSError, ValueError, LookupError) as error:
            return {"status": "failed", "reason": f"its figures cannot be read: {error!r}"}
    reason = "it needs more --minutes" if status is None else f"exit status {status}"
    return {"status": "failed", "reason": reason, "log": log.read_text(errors="replace")[-1500:]}
