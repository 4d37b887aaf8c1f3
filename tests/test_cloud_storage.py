"""gs:// workdirs, through the real gcsfs and a stand-in for Cloud Storage on loopback."""

import asyncio
import itertools
import socket
import threading
import types

import fsspec.config
import gcsfs.retry
import pytest
from helpers import read_metrics
from stand_in_storage import Storage

import fsl_jax
from fsl_jax import files, outputs
from fsl_jax.cli.main import main
from fsl_jax.errors import StorageError
from fsl_jax.training import locks
from fsl_jax.training.saved import exported_step, saved_steps

pytestmark = pytest.mark.usefixtures("quick_compiler", "accelerator_conv")

TINY = {"model.widths": (4, 4, 4, 4), "batch_size": 8, "data.images_per_class": 1, "log_every": 1}
TINY |= {"checkpoint_every": 2, "eval.episodes": 3, "eval.every": 0, "model.backbone": "shallow"}


@pytest.fixture(autouse=True)
def bucket(monkeypatch):
    """gcsfs looks for no credentials, may reach only this server, and retries without waiting."""
    elsewhere = []

    def guard(owner, name, host_of):
        real = getattr(owner, name)

        def guarded(*arguments, **options):
            if (host := host_of(*arguments)) != "127.0.0.1":
                elsewhere.append(host)
                raise OSError(f"a test may not reach {host}")
            return real(*arguments, **options)

        monkeypatch.setattr(owner, name, guarded)

    guard(socket, "getaddrinfo", lambda host, *_: host)
    guard(socket.socket, "connect", lambda _, address: address[0])
    monkeypatch.setenv("GCSFS_NO_TELEMETRY", "1")  # It could ask a metadata server.
    monkeypatch.setenv("NO_GCE_CHECK", "true")
    monkeypatch.setattr(gcsfs.retry, "asyncio", types.SimpleNamespace(sleep=_no_wait))
    monkeypatch.setattr(locks, "_BEAT", 0.2)
    with Storage() as server:
        monkeypatch.setitem(
            fsspec.config.conf, "gcs", {"token": "anon", "endpoint_url": server.url}
        )
        (thread := threading.Thread(target=server.serve_forever, args=(0.05,))).start()
        yield server
        server.shutdown()
        thread.join()
    assert not elsewhere


async def _no_wait(_):
    await asyncio.sleep(0)


def failing(verb, part, fault):
    return lambda asked, name: fault if asked == verb and part in name else None


@pytest.mark.parametrize("fault", [403, 429, 502, 503, "drop"])
def test_a_failed_request_never_passes_for_a_missing_file(fault, bucket, caplog):
    bucket.objects |= {f"run/checkpoints/{step}/default/a": b"" for step in (6, 8)}
    workdir = files.any_path("gs://b/run")
    assert saved_steps(workdir) == [6, 8]
    bucket.fault = lambda *_: fault
    for ask in (saved_steps, exported_step, fsl_jax.load_model, fsl_jax.read_metrics):
        with pytest.raises(StorageError, match="cannot reach gs://b/run"):
            ask(workdir)
    assert not caplog.records


def test_a_short_outage_is_waited_out(bucket):
    faults = iter([503, "drop", 502])
    bucket.fault = lambda *_: next(faults, None)
    files.write(files.any_path("gs://b/a"), b"kept")
    assert bucket.objects == {"a": b"kept"}


def test_paths_answer_as_local_ones_do(bucket, tmp_path):
    def answers(root):
        for name in ("run/a b#1", "run/stages/0/log", "run/stages/1/other", "run2/c", "run.txt"):
            files.make_folder((root / name).parent)
            files.write(root / name, name.encode())
        yield [path.relative_to(root).parts for path in root.glob("run/stages/*/log")]
        files.move(root / "run/stages/1", root / "moved")
        outputs.write(root / "run.txt", b"other")
        yield [(root / name).read_bytes() for name in ("run.txt", "run.1.txt")]
        yield files.names_in(root), files.names_in(root / "run"), files.names_in(root / "absent")
        for name in ("", "run", "ru", "run.txt", "run/a b#1", "run/stages/1", "moved/other"):
            yield (root / name).exists(), (root / name).is_dir(), (root / name).is_file()
        yield (root / "run/a b#1").read_bytes()

    bucket.objects |= {"run/": b"", "run/stages/1/": b""}  # The Cloud Console's form of folders.
    assert list(answers(files.any_path("gs://b"))) == list(answers(tmp_path))


def test_a_run_resumes_there_and_equals_a_local_one(
    bucket, data_dir, tmp_path, monkeypatch, capsys
):
    def train(workdir, steps):
        config = fsl_jax.load_config("rfs:glyphs", TINY | {"max_steps": steps})
        return fsl_jax.train(config, workdir, data_dir=data_dir)

    monkeypatch.chdir(tmp_path)
    train("gs://b/run", 4)
    # Whichever request fails as the run resumes, its checkpoints stay as they are.
    saved = {name: bucket.objects[name] for name in bucket.names("run/checkpoints")}
    for verb, part in itertools.product(("list", "get"), ("checkpoints", "checkpoints/4/default")):
        bucket.fault = failing(verb, part, 502)
        with pytest.raises(StorageError):
            train("gs://b/run", 8)
        assert saved.items() <= bucket.objects.items()
    assert not bucket.names("run/damaged")
    # The upload of step 6 is cut short, and then step 4 loses a file.
    bucket.fault = failing("put", "checkpoints/6/manifest", 503)
    with pytest.raises(StorageError, match="checkpoints/6"):
        train("gs://b/run", 8)
    bucket.fault = lambda *_: None
    assert saved_steps(files.any_path("gs://b/run")) == [2, 4]
    del bucket.objects[bucket.names("run/checkpoints/4/default")[-1]]
    assert train("gs://b/run", 8) == train("local", 8)
    assert "gs://b/run/checkpoints/4 is damaged" in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["local"]
    name = "model/weights.safetensors"
    assert bucket.objects[f"run/{name}"] == (tmp_path / "local" / name).read_bytes()
    losses = [line["loss"] for line in fsl_jax.read_metrics("gs://b/run")]
    assert losses == [line["loss"] for line in read_metrics(tmp_path / "local")]
    workdir = files.any_path("gs://b/run")
    assert files.names_in(workdir / "checkpoints") == ["6", "8"]
    assert len(files.names_in(workdir / "tensorboard")) == 3
    assert not (workdir / ".lease").exists()
    fsl_jax.evaluate("gs://b/run", episodes=3, output="gs://b/scores.json", data_dir=data_dir)
    assert bucket.objects["scores.json"] == bucket.objects["run/results.json"]
    with pytest.raises(fsl_jax.InputError, match="is at step 8"):
        train("gs://b/run", 2)


def test_a_distillation_and_its_table(bucket, data_dir):
    changes = TINY | {"views": "m4", "max_steps": 2}
    text = fsl_jax.reproduce("ier_table1", "gs://b/t", overrides=changes, data_dir=data_dir)
    assert bucket.objects["t/ier_table1.md"].decode() == text
    assert fsl_jax.load_model("gs://b/t/runs/ier_distill-cifar_fs").origin["generation"] == 1


def test_a_live_lease_keeps_others_out_and_a_dead_one_does_not(bucket, monkeypatch):
    workdir = files.any_path("gs://b/run")
    bucket.objects["run/.lease"] = b"a killed run 7"
    with locks.locked(workdir):
        assert b"killed" not in bucket.objects["run/.lease"]
        monkeypatch.setattr(locks, "_SILENT_BEATS", 200)  # A busy machine may miss a few.
        with pytest.raises(fsl_jax.InputError, match="another process"), locks.locked(workdir):
            pass
    assert not bucket.objects
    assert not any("renew" in thread.name for thread in threading.enumerate())


@pytest.mark.parametrize(
    ("name", "fault", "status", "message"),
    [
        ("b", 401, 2, "your credentials"),
        ("b", 403, 2, "Forbidden"),
        ("misspelt", None, 2, "no bucket named misspelt"),
        ("b", 502, 1, "ProxyError"),
        ("b", 503, 1, "Service Unavailable"),
        ("b", "drop", 1, "cannot reach gs://b/run"),
    ],
)
def test_only_a_refusal_at_the_start_is_bad_input(name, fault, status, message, bucket, capsys):
    bucket.fault = lambda *_: fault
    assert main(["train", "--config=demo", f"--workdir=gs://{name}/run"]) == status
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_a_run_that_has_lost_its_lease_ends(bucket, monkeypatch):
    died, workdir = threading.Event(), files.any_path("gs://b/run")
    monkeypatch.setattr(locks, "_die", died.set)
    with locks.locked(workdir):
        for _ in range(100):
            bucket.objects["run/.lease"] = b"another run"
            if died.wait(0.1):
                break
    assert (died.is_set(), bucket.objects["run/.lease"]) == (True, b"another run")
