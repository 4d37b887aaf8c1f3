"""Saving and restoring a made-up state, with no network to train."""

import errno
import subprocess
import sys
import threading
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from helpers import snapshot

from fsl_jax import files
from fsl_jax.training import checkpoints
from fsl_jax.training.saved import saved_steps


class State(NamedTuple):
    step: np.ndarray
    weights: np.ndarray


@pytest.fixture
def workdir(tmp_path, monkeypatch):
    """Steps 6 and 8. In these tests, a state also stands in for the recipe that would make it."""
    monkeypatch.setattr(checkpoints, "abstract_state", lambda recipe: recipe)
    (tmp_path / "checkpoints").mkdir()
    for step in (6, 8):
        save(tmp_path, state(step))
    return tmp_path


def save(workdir, state):
    (saver := checkpoints.Saver(workdir)).save(state)
    saver.wait()


def state(step, size=3):
    return State(np.array(step, np.int32), np.full(size, step, np.float32))


def test_a_save_runs_in_the_background_and_then_removes_the_oldest_step(workdir, monkeypatch):
    may_move, move = threading.Event(), files.move
    monkeypatch.setattr(files, "move", lambda *paths: (may_move.wait(20), move(*paths)))
    (saver := checkpoints.Saver(workdir)).save(state(10))
    assert saved_steps(workdir) == [6, 8]
    may_move.set()
    saver.wait()
    assert files.names_in(workdir / "checkpoints") == ["10", "8"]
    assert checkpoints.restore_or_start(workdir, state(0)).weights.tolist() == [10] * 3


def test_a_state_that_is_not_finite_is_never_saved(workdir):
    before = snapshot(workdir)
    with pytest.raises(FloatingPointError, match="after step 10"):
        save(workdir, state(10)._replace(weights=np.array([1, np.nan, 1], np.float32)))
    assert snapshot(workdir) == before


def test_a_read_error_is_no_damage(workdir, monkeypatch):
    before, read_bytes = snapshot(workdir), Path.read_bytes

    def unreliable(path):
        if path.is_relative_to(workdir / "checkpoints/8/default"):
            raise OSError(errno.ESTALE, "Stale file handle")
        return read_bytes(path)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="Stale file handle"):
        patch.setattr(Path, "read_bytes", unreliable)
        checkpoints.restore_or_start(workdir, state(0))
    assert snapshot(workdir) == before
    assert checkpoints.restore_or_start(workdir, state(0)).step == 8


def test_a_whole_checkpoint_that_cannot_be_restored_stays_and_the_cause_is_given(workdir):
    save(workdir, state(10)._replace(weights={"other": np.ones(3)}))
    before = snapshot(workdir)
    with pytest.raises(OSError, match=r"checkpoints/10, whose files are whole \(\w+Error: "):
        checkpoints.restore_or_start(workdir, state(0))
    assert snapshot(workdir) == before


def test_damage_is_named_and_a_killed_save_is_removed(workdir, capsys):
    (workdir / "checkpoints/8/default/_METADATA").unlink()
    (workdir / "checkpoints/10/default").mkdir(parents=True)
    (workdir / "checkpoints/10.unfinished").touch()
    assert checkpoints.restore_or_start(workdir, state(0)).step == 6
    assert "8 is damaged (default/_METADATA is missing)" in capsys.readouterr().err
    assert [path.name for path in (workdir / "checkpoints").iterdir()] == ["6"]


FULL_DISK = """
import collections, pathlib, resource, sys, time
import numpy as np
from fsl_jax.training import checkpoints
state = collections.namedtuple("State", "step weights")(np.array(3), list(np.random.rand(50, 3000)))
resource.setrlimit(resource.RLIMIT_FSIZE, (8000, 8000))
try:
    (saver := checkpoints.Saver(pathlib.Path(sys.argv[1]))).save(state)
    saver.wait()
except OSError as error:
    time.sleep(0.3)  # TensorStore's threads are still writing.
    sys.exit(str(error))
"""


def test_a_full_disk_is_one_line(tmp_path):
    (tmp_path / "checkpoints").mkdir()
    command, root = [sys.executable, "-c", FULL_DISK, tmp_path], Path(__file__).parents[1]
    (line,) = subprocess.run(command, cwd=root, capture_output=True, text=True).stderr.splitlines()
    assert "cannot save step 3" in line
