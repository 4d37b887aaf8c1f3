"""The launch scripts, against stand-ins for `gcloud`, `srun` and the machines' programs."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import tarfile
import time
from pathlib import Path

import pytest

LAUNCH = Path(__file__).parents[1] / "launch"
ODD = ['--config=ier:it\'s "my" $HOME `id` 写真,small', "--config.x=a\nb \\ & ; *", ""]
JOB = ["train", "--workdir=gs://bucket/a run", *ODD]

pytestmark = pytest.mark.skipif(not shutil.which("flock"), reason="plays Linux machines")


class Cloud:
    """`stand_in_gcloud.py` keeps the TPU's state, and two workers' homes, in `folder`."""

    def __init__(self, folder):
        self.folder = folder
        program(
            folder / "bin" / "gcloud", (Path(__file__).parent / "stand_in_gcloud.py").read_text()
        )

    def __call__(self, action, *options, plot=()):
        (self.folder / "plot").write_text("\n".join(plot))
        place = "--name=tpu-1", "--zone=z", "--project=p", "--poll=0"
        command = LAUNCH / "tpu.sh", action, *place, *options
        env = {"CLOUD": str(self.folder), "PATH": f"{self.folder / 'bin'}:{os.environ['PATH']}"}
        pipes = {"capture_output": True, "text": True}
        return subprocess.run(command, cwd=self.folder, env=env, timeout=60, **pipes)

    def lines(self, name):
        path = self.folder / name
        return list(map(json.loads, path.read_text().splitlines())) if path.exists() else []

    def changes(self):
        return [
            " ".join(call[2:4]) for call in self.lines("calls") if call[3] in ("create", "delete")
        ]


def program(path, source):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!{sys.executable} -S\n{source}")
    path.chmod(0o755)


@pytest.fixture
def cloud(tmp_path):
    return Cloud(tmp_path)


def test_the_command_reaches_every_worker_intact(cloud):
    done = cloud("start", '--before=touch "it\'s ready"', "--", *JOB)
    assert done.returncode == 0, done.stderr
    expected = {"arguments": [*JOB, "--distributed"], "cache": "gs://bucket/a run/compiled"}
    assert cloud.lines("jobs") == [expected] * 2
    assert len(list(cloud.folder.glob("vm/*/it's ready"))) == 2
    assert all(call[-2:] == ["--zone=z", "--project=p"] for call in cloud.lines("calls"))
    assert "--version=v2-alpha-tpuv5-lite" in cloud.lines("calls")[0]
    with tarfile.open(cloud.folder / "vm" / "1" / "fsl_jax.tar.gz") as sent:
        assert {"configs/ier.py", "fsl_jax/hosts.py", "setup.py"} <= set(sent.getnames())
    last = done.stderr.splitlines()[-1]
    assert "(READY) is left, and is billed" in last
    assert "No TPU named tpu-1 is left" in cloud(*shlex.split(last.split("that: ")[1])[1:]).stderr


@pytest.mark.parametrize(
    ("flag", "kind"), [("--type=v6e-8", "tpu-vm"), ("--queued", "queued-resources")]
)
def test_a_preempted_tpu_is_made_again_and_resumes(flag, kind, cloud):
    plot = "preempt", "no capacity", "outage"
    done = cloud("start", "--spot", flag, "--delete-when-done", "--", *JOB, plot=plot)
    assert done.returncode == 0, done.stderr
    assert cloud.changes() == [
        f"{kind} {verb}" for verb in ["create", "delete", "create", "create", "delete"]
    ]
    assert all("--spot" in call for call in cloud.lines("calls") if call[3] == "create")
    assert [job["arguments"] for job in cloud.lines("jobs")] == [[*JOB, "--distributed"]] * 4
    assert "No TPU named tpu-1 is left" in done.stderr


@pytest.mark.parametrize(("status", "starts"), [(2, 1), (1, 4)])
def test_a_job_that_fails_is_reported_and_its_tpu_kept(status, starts, cloud):
    done = cloud(
        "start", "--delete-when-done", "--", *JOB, f"--exit={status}", plot=["running"] * 9
    )
    assert done.returncode == 1
    assert len(cloud.lines("jobs")) == 2 * starts
    assert cloud.changes() == ["tpu-vm create"]
    assert "tpu.sh logs" in done.stderr
    assert "is billed" in done.stderr


def test_failures_far_apart_do_not_add_up(cloud):
    """Each start runs for one look and then fails. That is long, with so little patience."""
    done = cloud("start", "--patience=1", "--", *JOB, "--exit=1", plot=["running"] * 2)
    assert done.returncode == 1
    assert len(cloud.lines("jobs")) == 2 * 5


@pytest.mark.parametrize(
    ("plot", "status", "made"),
    [
        (["STOPPED"], 1, 1),
        (["REPAIRING", "READY"], 0, 1),
        (["REPAIRING"], 0, 2),
        (["HIDDEN"], 0, 2),
    ],
)
def test_no_state_is_watched_for_ever_in_silence(plot, status, made, cloud):
    done = cloud("start", "--patience=2", "--", *JOB, plot=plot)
    assert (done.returncode, cloud.changes().count("tpu-vm create")) == (status, made)
    assert done.stderr.count(f"tpu-1 is {plot[0]}.") == 1


def test_the_python_files_that_a_job_names_go_with_it(cloud):
    for folder in ("my configs", "plugins"):
        (cloud.folder / folder).mkdir()
        (cloud.folder / folder / "mine.py").write_text(f"[{folder}]")
    job = "--config=my configs/mine.py:fc100,small", "--plugin", "plugins/mine.py"
    assert cloud("start", "--", "train", *job).returncode == 0
    read = [path.read_text() for path in cloud.folder.glob("vm/*/fsl/work/read")]
    assert read == ["[my configs][plugins]"] * 2
    assert cloud.lines("jobs")[0]["arguments"][1].endswith("mine.py:fc100,small")


def test_logs_come_from_every_worker(cloud):
    assert "--worker=all" in cloud("logs", "--dry-run").stderr


def test_setting_up_again_keeps_what_a_job_wrote(cloud):
    cloud("start", "--", "train", "--workdir=runs/a")
    cloud("setup")
    assert len(list(cloud.folder.glob("vm/*/fsl/*/written"))) == 2


def test_watching_keeps_a_requests_place_in_the_queue(cloud):
    (cloud.folder / "queued-resources").write_text("WAITING_FOR_RESOURCES")
    assert cloud("watch", "--spot", "--queued", "--", *JOB, plot=["capacity"]).returncode == 0
    assert not cloud.changes()


def test_a_tpu_that_was_deleted_on_purpose_stays_so(cloud):
    assert cloud("watch", "--spot", "--", *JOB).returncode == 1
    assert not cloud.changes()


def test_a_dry_run_prints_the_commands_of_a_real_one(cloud):
    printed = cloud("start", "--spot", "--dry-run", "--", *JOB)
    assert (printed.returncode, cloud.lines("calls")) == (0, [])
    words = shlex.split(printed.stderr, comments=True)
    cloud("start", "--spot", "--", *JOB, plot=["preempt"])
    for call in cloud.lines("calls"):
        assert {word for word in call if not word.endswith(".tar.gz")} <= set(words)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--spot", "--", "train", "--workdir", "runs/a"], "runs/a would be lost"),
        (["--delete-when-done", "--", "evaluate", "--output=a.json"], "a.json would be lost"),
        (["--", "train", "--config=absent.py:fc100"], "absent.py does not exist"),
        (["--config=ier"], "unknown option"),
        ([], "after --"),
        (["--type=v5e-8", "--", *JOB], "v5litepod"),
        (["--name=a b", "--", *JOB], "--name takes"),
    ],
)
def test_refusals_come_before_any_billing(options, message, cloud):
    done = cloud("start", *options)
    assert (done.returncode, cloud.lines("calls")) == (2, [])
    assert message in done.stderr


RECORD = (
    "import json, os, sys; open('{}', 'a').write(json.dumps(sys.argv[1:]) + '\\n'); sys.exit({})"
)


@pytest.mark.parametrize("has_gpu", [True, False])
def test_one_gpu_machine(has_gpu, tmp_path):
    program(
        tmp_path / "bin" / "python",
        RECORD.format("python", f"{not has_gpu} and 'jax' in sys.argv[2]"),
    )
    program(tmp_path / "bin" / "fsl-jax", RECORD.format("job", 0))
    env = os.environ | {"VENV": str(tmp_path)}
    done = subprocess.run([LAUNCH / "gpu.sh", *JOB], cwd=tmp_path, env=env, capture_output=True)
    assert (done.returncode == 0) == has_gpu
    for _ in range(100 * has_gpu):
        if (tmp_path / "job").exists() and (tmp_path / "job").read_text():
            break
        time.sleep(0.1)
    assert Cloud(tmp_path).lines("job") == [JOB] * has_gpu


@pytest.mark.parametrize(("folder", "remedy"), [("venv", "Delete it"), ("system", "PYTHON=")])
@pytest.mark.parametrize("version", [(3, 11, 9), (3, 99, 0)])
def test_a_python_that_cannot_install_it_is_refused(version, folder, remedy, tmp_path):
    python = tmp_path / folder / "bin" / "python"
    program(python, f"import sys; sys.version_info = {version}; exec(sys.argv[2])")
    env = os.environ | {"VENV": str(tmp_path / "venv"), "PYTHON": str(python)}
    done = subprocess.run([LAUNCH / "gpu.sh", *JOB], env=env, capture_output=True, text=True)
    assert done.returncode == 2
    assert remedy in done.stderr
    assert [path.name for path in tmp_path.iterdir()] == [folder]


@pytest.mark.parametrize(("status", "requeued"), [(0, False), (2, False), (143, True)])
def test_slurm_requeues_only_a_run_that_has_saved(status, requeued, tmp_path):
    program(tmp_path / "bin" / "srun", RECORD.format("srun", status))
    program(tmp_path / "bin" / "scontrol", RECORD.format("scontrol", 0))
    env = {"PATH": f"{tmp_path / 'bin'}:{os.environ['PATH']}", "SLURM_JOB_ID": "7"}
    env["SLURM_CPUS_PER_TASK"] = "6"
    done = subprocess.run(["bash", LAUNCH / "slurm.sbatch", *JOB], cwd=tmp_path, env=env)
    assert done.returncode == status
    assert Cloud(tmp_path).lines("srun") == [
        ["--cpus-per-task=6", ".venv-cuda/bin/fsl-jax", *JOB, "--distributed"]
    ]
    assert Cloud(tmp_path).lines("scontrol") == [["requeue", "7"]] * requeued
