"""What a killed writer leaves behind, and who removes it."""

import subprocess
import sys
from pathlib import Path

import pytest

from fsl_jax import files
from fsl_jax.training.locks import locked

WRITER = """
import pathlib, sys
from fsl_jax import files
from fsl_jax.training.locks import locked
folder = pathlib.Path(sys.argv[1])
with locked(folder), files.replacing(folder / "theirs.csv") as temporary:
    temporary.write_text("theirs")
    print("writing", flush=True)
    sys.stdin.read()
"""


@pytest.mark.parametrize("killed", [True, False])
def test_the_next_writer_tidies_up_after_a_dead_one_and_spares_a_live_one(killed, tmp_path):
    (tmp_path / ".the users").write_text("")
    command, pipe = [sys.executable, "-c", WRITER, tmp_path], subprocess.PIPE
    with subprocess.Popen(command, cwd=Path(__file__).parents[1], stdin=pipe, stdout=pipe) as other:
        assert other.stdout.readline() == b"writing\n"
        if killed:
            other.kill()
            other.wait()
        assert list(tmp_path.rglob("theirs.csv"))
        files.write(tmp_path / "ours.csv", b"ours")
    assert other.returncode == (-9 if killed else 0)
    with locked(tmp_path):
        pass
    assert files.names_in(tmp_path) == [".the users", "ours.csv", *["theirs.csv"] * (not killed)]


def test_two_writers_of_one_file_do_not_mix(tmp_path):
    """Hosts that share a disk may well have the same process number."""
    with files.replacing(tmp_path / "a") as first:
        first.write_text("first")
        files.write(tmp_path / "a", b"second")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"a": "first"}
