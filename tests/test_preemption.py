"""Real training processes that are cut off, alone or as two hosts, against unbroken ones."""

import functools
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time

import numpy as np
import pytest
import safetensors.numpy
from fabricate import save
from helpers import latest, read_metrics, snapshot

import fsl_jax
from fsl_jax.training.locks import locked
from fsl_jax.training.saved import saved_steps

pytestmark = pytest.mark.usefixtures("quick_compiler")

# 16 steps an epoch, in calls of up to 4, with a rising DropBlock rate and a falling rate.
TINY = (
    "--config.model.widths=4,4,4,8 --config.data.images_per_class=2 --config.batch_size=8 "
    "--config.epochs=3 --config.optimizer.decay_epochs=2 --config.model.dropblock_ramp_steps=40 "
    "--config.log_every=4 --config.checkpoint_every=10 --config.eval.every=0 "
    "--config.eval.episodes=0 --config.optimizer.learning_rate=0.002 "
    "--config.model.backbone=shallow"
)
# The program, but it waits for a signal where $HALT says, and tells us through the file `halted`.
HALTING = """
import os, pathlib, resource, signal, sys, time
from fsl_jax import files, hosts
from fsl_jax.cli.main import run
from fsl_jax.models import conv
from fsl_jax.training import progress
import shallow
conv.conv = conv._xla_conv  # It compiles sooner.
hosts._VISIBLE_WITHIN = 1

def halting(owner, name, due):
    real = getattr(owner, name)
    def halt(*arguments):
        if due(os.environ.get("HALT"), *arguments):
            signal.set_wakeup_fd(woken)
            pathlib.Path(os.environ["HALTED"]).touch()
            os.read(waking, 1)
        return real(*arguments)
    setattr(owner, name, halt)

waking, woken = os.pipe()
os.set_blocking(woken, False)
def saving(halt, source, target):
    if halt == f"saving {target.name}":
        pathlib.Path(os.environ["HALTED"]).touch()
        time.sleep(600)

halting(progress.Progress, "add", lambda halt, _, step, metrics: halt == f"step {step}")
halting(files, "move", saving)
if limit := int(os.environ.get("LARGEST_FILE", 0)):  # Stands for a full disk.
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
run()
"""


@pytest.fixture(scope="module")
def start(data_dir):
    started = []

    def start(workdir, *flags, method="ier", halt="", env=()):
        command = [sys.executable, "-c", HALTING, "train", *TINY.split()]
        command += f"--config={method}:glyphs", "--config.views=m4"
        command += latest(f"--workdir={workdir}", f"--data_dir={data_dir}", *flags)
        halted = workdir.with_name("halted")
        env = os.environ | {
            "PYTHONPATH": os.pathsep.join(sys.path),
            "JAX_PLATFORMS": "cpu",
            **dict(env),
        }
        env |= {"HALT": halt, "HALTED": str(halted)}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        started.append(process := subprocess.Popen(command, env=env, **pipes))
        while halt and not halted.exists():
            assert process.poll() is None, process.communicate()
            time.sleep(0.02)
        halted.unlink(missing_ok=True)
        return process

    yield start
    for process in started:
        process.kill()
        process.communicate()


def finish(process, status=0):
    out, err = process.communicate(timeout=200)
    assert process.returncode == status, err
    return out, err


@pytest.fixture(scope="module")
def unbroken(start, tmp_path_factory):
    finish(start(workdir := tmp_path_factory.mktemp("unbroken") / "run"))
    return workdir


def untimed(workdir):
    return [line | {"images_per_second": 0, "data_wait": 0} for line in read_metrics(workdir)]


def weights(workdir):
    return (workdir / "model" / "weights.safetensors").read_bytes()


def test_a_run_that_is_cut_off_again_and_again_ends_with_the_same_bits(start, tmp_path):
    start = functools.partial(start, method="ier_osd")  # It has a memory bank and an EMA teacher.
    finish(start(expected := tmp_path / "unbroken"))
    workdir = tmp_path / "run"
    for halt, number, status, steps in [
        ("step 8", signal.SIGTERM, 143, [8]),
        ("saving 20", signal.SIGKILL, -9, [8, 10]),
        ("step 24", signal.SIGINT, 130, [20, 24]),
        ("step 28", signal.SIGKILL, -9, [20, 24]),
    ]:
        process = start(workdir, halt=halt)
        process.send_signal(number)
        _, err = finish(process, status)
        assert saved_steps(workdir) == steps
        assert (f"Saved step {steps[-1]}." in err) == (status > 0)
    finish(start(workdir))
    assert weights(workdir) == weights(expected)
    assert untimed(workdir) == untimed(expected)
    assert sorted(path.name for path in (workdir / "checkpoints").iterdir()) == ["40", "48"]
    assert not list(workdir.rglob(".*"))


def test_a_full_disk_keeps_the_last_checkpoint(start, unbroken, tmp_path):
    workdir = shutil.copytree(unbroken, tmp_path / "run")
    before = snapshot(workdir / "checkpoints")
    _, err = finish(start(workdir, "--config.epochs=4", env={"LARGEST_FILE": "8000"}), 1)
    assert "cannot save step 50" in err.splitlines()[-1]
    assert "Step 48 is kept" in err.splitlines()[-1]
    assert "Traceback" not in err
    assert snapshot(workdir / "checkpoints") == before


def test_a_restart_compiles_nothing_and_a_second_run_is_kept_out(start, tmp_path):
    env = {"XDG_CACHE_HOME": str(tmp_path)}
    save(tmp_path / "fsl_jax/compiled/killed-while-writing-cache", b"")
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("JAX_COMPILATION_CACHE_DIR")
        first = start(workdir := tmp_path / "run", halt="step 4", env=env)
        before = snapshot(workdir)
        assert "another process is training" in finish(start(workdir, env=env), 2)[1]
        assert snapshot(workdir) == before
        first.terminate()
        finish(first, 143)
        _, err = finish(start(workdir, env=env | {"JAX_LOG_COMPILES": "1"}))
    assert "cache hit for 'jit_call'" in err
    assert list(tmp_path.glob("fsl_jax/compiled/jit_call-*"))


def two_hosts(start, workdir, *flags, halt="", second=()):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        flags += f"--coordinator=127.0.0.1:{free.getsockname()[1]}", "--processes=2"
    lead = start(workdir, *flags, "--process=0")
    return lead, start(workdir, *flags, "--process=1", *second, halt=halt)


def test_two_hosts_match_one_and_outlast_sigterm_to_one(start, unbroken, tmp_path, data_dir):
    expected, workdir = unbroken, tmp_path / "run"
    save(workdir / ".hosts-of-a-killed-run", b"")
    hosts = two_hosts(start, workdir, halt="step 16")
    hosts[1].terminate()
    for host in hosts:
        finish(host, 143)
    assert saved_steps(workdir) == [10, 16]
    assert not list(workdir.glob(".*"))
    for ours, theirs in zip(untimed(workdir), untimed(expected)[:4], strict=True):
        assert ours == pytest.approx(theirs, rel=1e-3)

    # One host goes on from there, and two finish and score.
    finish(start(workdir, "--config.max_steps=20"))
    lead, other = map(finish, two_hosts(start, workdir, "--config.eval.episodes=7"))
    assert "5-way 1-shot" in lead[0]
    assert "5-way" not in other[0]
    assert [line["step"] for line in read_metrics(workdir)] == list(range(4, 49, 4))
    ours, theirs = (safetensors.numpy.load(weights(run)) for run in (workdir, expected))
    for name in theirs:
        np.testing.assert_allclose(ours[name], theirs[name], atol=5e-3, rtol=5e-3, err_msg=name)
    alone = fsl_jax.evaluate(workdir, episodes=7, data_dir=data_dir)["scores"]
    together = json.loads((workdir / "results.json").read_text())["scores"]
    for one, two in zip(alone, together, strict=True):
        assert one["accuracy"] == pytest.approx(two["accuracy"], abs=0.4)


def test_what_one_host_refuses_ends_both(start, tmp_path):
    with locked(workdir := tmp_path / "run"):
        lead, other = (finish(host, 2)[1] for host in two_hosts(start, workdir))
    assert "another process is training" in lead
    assert "process 0 cannot go on" in other


@pytest.mark.parametrize(
    ("flag", "message"),
    [("--config.seed=5", "process 1 has another config"), ("--workdir={}/own", "do not share")],
)
def test_hosts_must_agree(flag, message, start, tmp_path):
    for host in two_hosts(start, tmp_path / "run", second=[flag.format(tmp_path)]):
        assert message in finish(host, 2)[1]
    assert not snapshot(tmp_path)
