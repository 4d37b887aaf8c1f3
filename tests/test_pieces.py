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


def test_figures_that_cannot_be_read_fail_only_their_task(piece):
    status, records = piece(task("bad", read=lambda: float("")), task("good"))
    assert (status, records["good"]["status"]) == (FAILED, "done")
    assert "ValueError" in records["bad"]["reason"]


@pytest.mark.parametrize(
    ("name", "papers", "reached", "copies"),
    [
        ("ier_cifar_fs", [76.83, 89.26], [True, False], 16),
        ("ier_distill_cifar_fs", [77.87, 89.74], [False, False], 16),
        ("osd_cifar_fs", [76.18, 87.1], [True, True], 1),
        ("rfs_fc100", [42.6, 59.1], [True, True], 1),
        ("fast_cifar_fs", [71.5, 86.0], [True, True], 1),
        ("fast_cifar_fs_long", [73.9, 86.9], [True, True], 1),
        ("ier_osd_cifar_fs", [None, None], [None, None], 16),
    ],
)
def test_a_run_is_set_beside_its_papers_figures(tmp_path, name, papers, reached, copies):
    scores = [{"shots": 1, "accuracy": 76.1}, {"shots": 5, "accuracy": 88.6}]
    views = {"views": "m16", "sampling": {"copies": copies, "transformed_share": 0.5}}
    lines = [{"step": s, "images_per_second": v, "data_wait": 0} for s, v in ((10, 20), (14, 40))]
    (tmp_path / name).mkdir()
    for file, content in {
        "results.json": [{"scores": scores, "data": {}}],
        "config.json": [{"batch_size": 2, **views, "devices": {}, "versions": {}}],
        "metrics.jsonl": lines,
    }.items():
        (tmp_path / name / file).write_text("\n".join(map(json.dumps, content)))
    (figures,) = (each.read() for each in gpu.tasks(tmp_path, rehearse=False) if each.name == name)
    assert [score.get("paper") for score in figures["scores"]] == papers
    assert [score.get("reached") for score in figures["scores"]] == reached
    assert figures["seconds_of_steps"] == pytest.approx(1.2 * copies)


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
