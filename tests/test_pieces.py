"""The GPU command's bookkeeping, with stand-ins for its tasks."""

import json
import sys

import pytest

from benchmarks import gpu
from benchmarks.pieces import DONE, FAILED, UNFINISHED, Task, run_piece
from fsl_jax import load_config
from fsl_jax.cli.overrides import take_overrides


@pytest.fixture
def piece(tmp_path, monkeypatch):
    """Runs a piece, and gives its status and the records."""
    monkeypatch.chdir(tmp_path)

    def run(*tasks, minutes=1):
        results = tmp_path / "results.json"
        status = run_piece(tasks, tmp_path / "logs", results, minutes)
        return status, json.loads(results.read_text())

    return run


def task(name, code="", **options):
    return Task(name, (sys.executable, "-c", f"import os, sys, time; {code}"), **options)


def test_a_task_that_is_cut_off_goes_on_in_the_next_piece(piece, tmp_path):
    first = task("first", read=lambda: {"score": 7})
    slow, last = task("slow", "os.path.exists('go') or time.sleep(99)"), task("last")
    assert piece(first)[0] == DONE
    status, records = piece(first, slow, last, minutes=0.005)
    assert (status, records["slow"]["status"]) == (UNFINISHED, "unfinished")
    assert "last" not in records
    (tmp_path / "go").touch()
    status, records = piece(first, slow, last)
    assert (status, records["first"]["score"]) == (DONE, 7)
    assert [records[name]["starts"] for name in ("first", "slow", "last")] == [1, 2, 1]


def test_a_failure_holds_up_nothing_and_is_tried_again(piece, tmp_path):
    tasks = task("bad", "os.path.exists('go') or sys.exit('the cause')"), task("good")
    status, records = piece(*tasks)
    assert (status, records["good"]["status"]) == (FAILED, "done")
    assert "the cause" in records["bad"]["log"]
    (tmp_path / "go").touch()
    assert piece(*tasks)[0] == DONE


def test_a_task_that_cannot_resume_waits_for_a_whole_piece_and_gets_only_one(piece):
    tasks = task("short"), task("long", "time.sleep(99)", minutes=2)
    status, records = piece(*tasks)
    assert (status, list(records)) == (UNFINISHED, ["short"])
    status, records = piece(*tasks, minutes=0.005)
    assert status == FAILED
    assert "--minutes" in records["long"]["reason"]


@pytest.mark.parametrize("rehearse", [False, True])
def test_every_task_names_a_config_that_loads(tmp_path, rehearse):
    configs = {}
    for each in gpu.tasks(tmp_path, rehearse=rehearse):
        overrides, flags = take_overrides(each.command)
        for flag in flags:
            if flag.startswith("--config="):
                configs[each.name] = load_config(flag.removeprefix("--config="), overrides)
    assert configs["ier_distill_fc100"].teacher.path == str(tmp_path / "ier_fc100")
    assert (configs["ier_cifar_fs"].max_steps is None) != rehearse
