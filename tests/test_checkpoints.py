"""Saving and restoring a made-up state, with no network to train."""

import errno
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from helpers import snapshot

from fsl_jax.training import checkpoints


class State(NamedTuple):
    step: np.ndarray
    weights: np.ndarray


@pytest.fixture
def workdir(tmp_path, monkeypatch):
    """Steps 6 and 8. What stands for a recipe here is the state that it would have."""
    monkeypatch.setattr(checkpoints, "abstract_state", lambda recipe: recipe)
    (tmp_path / "checkpoints").mkdir()
    for step in (6, 8):
        checkpoints._write(tmp_path, state(step))
    return tmp_path


def state(step, size=3):
    return State(np.array(step, np.int32), np.full(size, step, np.float32))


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
    checkpoints._write(workdir, state(10)._replace(weights={"other": np.ones(3)}))
    before = snapshot(workdir)
    with pytest.raises(OSError, match=r"checkpoints/10, whose files are whole \(\w+Error: "):
        checkpoints.restore_or_start(workdir, state(0))
    assert snapshot(workdir) == before


def test_damage_is_named_and_a_killed_save_is_removed(workdir, capsys):
    (workdir / "checkpoints/8/default/_METADATA").unlink()
    (workdir / "checkpoints/.writing/10").mkdir(parents=True)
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
    checkpoints._write(pathlib.Path(sys.argv[1]), state)
except OSError as error:
    time.sleep(0.3)  # TensorStore's threads are still writing.
    sys.exit(str(error))
"""


def test_a_full_disk_is_one_line(tmp_path):
    (tmp_path / "checkpoints").mkdir()
    command, root = [sys.executable, "-c", FULL_DISK, tmp_path], Path(__file__).parents[1]
    (line,) = subprocess.run(command, cwd=root, capture_output=True, text=True).stderr.splitlines()
    assert "cannot save step 3" in line
