import subprocess
import sys

import pytest
from helpers import latest, on_eight_devices, write_binary_archive

from fsl_jax.cli.main import main
from fsl_jax.training.locks import locked


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--config.epocs=3", "unknown config key 'epocs'. Did you mean 'epochs'?"),
        ("--config.loss.invarience=0", "Did you mean 'loss.invariance'?"),
        ("--config.learning_rate=1", "optimizer.learning_rate"),
        (
            "--config=maml:cifar_fs",
            "unknown config 'maml'. Choose from: cifar100_supervised, demo, fast,",
        ),
        ("--config=absent.py", "absent.py does not exist"),
        ("--config=ier:cifarfs", "Did you mean 'cifar_fs'?"),
        ("--config=ier:cifar_fs,tiny", "unknown config option 'tiny'"),
        ("--config.epochs=many", "config.epochs must be a whole number"),
        ("--config.epochs=None", "config.epochs must be a whole number"),
        ("--config.batch_size=0", "config.batch_size must be"),
        ("--config.batch_size=1280", "too large for 1280 training images"),
        ("--config.optimizer.learning_rate=nan", "config.optimizer.learning_rate must be"),
        ("--config.model.widths=8,8", "4 values"),
        ("--config.augment.flip=maybe", "true or false"),
        ("--config.augment.flip false", "--config.augment.flip=VALUE"),
        ("--config.views=m5", "unknown view set 'm5'"),
        ("--config.views=standard", "needs transformations"),
        ("--config.dtype=float16", "unknown dtype"),
        ("--config=rfs --config.loss.class=0", "nothing to train"),
        ("--config.eval.shots=1,10", "10 shots and 15 queries need 25 images"),
        ("--config.eval.ways=17", "the val split has 16"),
        ("--config.eval.episodes=0 --config.eval.support_copies=-1", "support_copies must be"),
        ("--config.data.name=glyphs", "after the config's colon"),
        ("--config.optimizer.schedule=cubic", "unknown schedule 'cubic'"),
        ("--config.loss.kl_class=1", "needs a teacher"),
        ("--config.teacher.path=somewhere", "is for a frozen teacher"),
        ("--config.teacher.ramp=true", "that is off"),
        ("--config=osd --config.teacher.kind=emma", "Did you mean 'ema'?"),
        ("--config=osd --config.teacher.temperature=0", "must be above 0"),
        ("--config=osd --config.cutmix.share=2", "must be from 0 to 1"),
        ("--config=ier_distill --config.teacher.path=absent", "no model in absent"),
        ("--config=ier_distill --config.teacher.path=", "must be None or a folder"),
        ("--config=ier_distill --config.teacher.generations=0", "from 1 to 100"),
        ("--config=ier_distill --config.loss.invariance=0", "config.loss.mse_invariant=0 too"),
        ("--config=rfs_distill --config.loss.kl_class=0", "the teacher is not used"),
        ("--config=cifar100_supervised --config.data.train_on_val=1", "cifar100 has no val split"),
        ("--config=pretext --config.cutmix.share=1", "which CutMix would make wrong"),
        ("--config=osd --config.loss.invariance=1", "that is the only view"),
        ("--config=ier:mini_imagenet", "prepare mini_imagenet` with your copy as --source"),
        ("--workdir=scheme://bucket/run", "is a URL"),
        ("--coordinator=127.0.0.1:1", "all of --coordinator, --processes and --process"),
        ("--coordinator=127.0.0.1 --processes=2 --process=0", "must be HOST:PORT"),
        ("--coordinator=127.0.0.1:1 --processes=2 --process=2", "from 0 to 1, not 2"),
        ("--config.data.image_size=64", "has 32 px images"),
        ("--config.init=absent", "no model in absent"),
        ("--config.sampler=episodes", "Choose a multiple of 5 above 25"),
        ("--config.sampler=episodes --config.batch_size=105", "5 classes of 21 images"),
        ("--config.model.backbone=convnext", "load that file as a --plugin"),
        ("--plugin=absent.py", "absent.py does not exist"),
        ("--epochs=3", "unrecognized arguments: --epochs=3"),
    ],
)
def test_train_refuses_before_compiling(flags, message, refusal, data_dir, tmp_path):
    common = "--config=ier:cifar_fs", f"--workdir={tmp_path / 'run'}", f"--data_dir={data_dir}"
    assert message in refusal("train", *latest(*common, *flags.split()))
    assert not (tmp_path / "run").exists()


def test_train_without_data_or_network_says_what_to_fetch(refusal, tmp_path):
    line = refusal("train", "--config=ier:cifar_fs", f"--workdir={tmp_path / 'run'}")
    assert "cifar-100-binary.tar.gz" in line
    assert not (tmp_path / "run").exists()


def test_a_file_as_workdir_is_refused(refusal, data_dir):
    flags = "--config=demo", f"--workdir={__file__}", f"--data_dir={data_dir}"
    assert "as a folder" in refusal("train", *flags)


def test_a_workdir_in_use_is_refused(refusal, data_dir, tmp_path):
    flags = "--config=demo", f"--workdir={tmp_path}", f"--data_dir={data_dir}"
    with locked(tmp_path):
        assert "another process is training" in refusal("train", *flags)
    assert not (tmp_path / "config.json").exists()


def test_evaluate_without_a_model(refusal, tmp_path):
    assert "no model in" in refusal("evaluate", f"--model={tmp_path}")


def test_a_batch_that_the_devices_do_not_divide(tmp_path):
    flags = "--config=demo", "--config.batch_size=12", f"--workdir={tmp_path}"
    done = on_eight_devices("train", *flags)
    assert done.returncode == 2
    (line,) = done.stderr.splitlines()
    assert "12, which the 8 devices do not divide" in line


def test_prepare_reports_the_splits(tmp_path, capsys):
    assert main(["prepare", "fc100", f"--source={write_binary_archive(tmp_path)}"]) == 0
    assert "train 60 classes 120 images" in " ".join(capsys.readouterr().out.split())


@pytest.mark.parametrize(
    ("flag", "answer"), [("--help", "--workdir"), ("--config.epocs=1", "Did you mean 'epochs'")]
)
def test_help_and_a_misspelt_key_do_not_wait_for_jax(flag, answer, tmp_path):
    arguments = "train", "--config=fast:cifar_fs,small", f"--workdir={tmp_path}", flag
    command = [sys.executable, "-X", "importtime", "-m", "fsl_jax", *arguments]
    done = subprocess.run(command, capture_output=True, text=True)
    assert answer in done.stdout + done.stderr
    assert "jax" not in {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
