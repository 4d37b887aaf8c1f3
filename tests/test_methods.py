"""Whole runs of the methods that have stages, a scored teacher, or another kind of score."""

import json
import shutil

import numpy as np
import pytest
from helpers import read_metrics, snapshot

import fsl_jax
from fsl_jax.cli.main import main
from fsl_jax.data.datasets import open_data
from fsl_jax.training.checkpoints import Saver

pytestmark = pytest.mark.usefixtures("quick_compiler", "accelerator_conv")

TINY = (
    "--config.model.widths=4,4,4,4 --config.data.images_per_class=1 --config.batch_size=8 "
    "--config.max_steps=4 --config.checkpoint_every=2 --config.log_every=1 "
    "--config.eval.episodes=3 --config.eval.shots=1 --config.model.backbone=shallow"
)


@pytest.fixture(scope="module")
def train(data_dir):
    def run(config, workdir, *more):
        flags = f"--config={config}", f"--workdir={workdir}", f"--data_dir={data_dir}"
        return main(["train", *flags, *TINY.split(), *more])

    return run


@pytest.fixture(scope="module")
def distilled(train, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("runs") / "distilled"
    assert train("rfs_distill", workdir) == 0
    return workdir


def weights(workdir):
    return (workdir / "model" / "weights.safetensors").read_bytes()


def results(workdir):
    return json.loads((workdir / "results.json").read_text())


def test_rfs_distill_is_rfs_and_two_generations(distilled, train, tmp_path):
    stages = [distilled / "stages" / "0", distilled / "stages" / "1", distilled]
    assert [results(stage)["model"]["generation"] for stage in stages] == [0, 1, 2]
    assert train("rfs", tmp_path) == 0
    assert weights(stages[0]) == weights(tmp_path)
    for stage in stages[1:]:
        for m in read_metrics(stage):
            assert m["loss"] == pytest.approx((m["class"] + m["kl_class"]) / 2)


def test_teacher_path_gives_what_the_stages_give(distilled, train, tmp_path, capsys):
    first, second = (f"--config.teacher.path={distilled / 'stages' / n}" for n in "01")
    one = "--config.teacher.generations=1"
    assert train("rfs_distill", tmp_path / "run", second, one) == 0
    assert weights(tmp_path / "run") == weights(distilled)
    assert not (tmp_path / "run" / "stages").exists()

    # A teacher is known by its weights, wherever they lie.
    moved = shutil.copytree(distilled / "stages" / "1" / "model", tmp_path / "moved")
    assert train("rfs_distill", tmp_path / "run", f"--config.teacher.path={moved}", one) == 0
    assert train("rfs_distill", tmp_path / "run", first, one) == 2
    assert "teacher_fingerprint was" in capsys.readouterr().err


def cut_off_after(monkeypatch, saves):
    """Interrupts training once it has saved so many checkpoints."""
    left = iter(range(saves - 1))

    def save_and_stop(*arguments, save=Saver.save):
        save(*arguments)
        if next(left, None) is None:
            raise KeyboardInterrupt

    monkeypatch.setattr(Saver, "save", save_and_stop)


def test_a_run_resumes_in_whichever_stage_was_cut_off(distilled, train, tmp_path, monkeypatch):
    first = tmp_path / "stages" / "0"
    for saves, cut_in in ((1, first), (2, tmp_path / "stages" / "1"), (2, tmp_path)):
        with monkeypatch.context() as patch:
            cut_off_after(patch, saves)
            assert train("rfs_distill", tmp_path) == 130
        assert [line["step"] for line in read_metrics(cut_in)] == [1, 2]
        with pytest.raises(fsl_jax.InputError, match="has not finished"):
            fsl_jax.load_model(tmp_path)
    finished = snapshot(first)
    assert train("rfs_distill", tmp_path) == 0
    assert weights(tmp_path) == weights(distilled)
    assert snapshot(first) == finished


@pytest.mark.parametrize(
    ("config", "flag", "message"),
    [
        ("rfs_distill", "--config.max_steps=5", "would now change"),
        ("rfs_distill", "--config.teacher.generations=3", "generations was 2 and is now 3"),
        ("rfs_distill", "--config.teacher.temperature=2", "temperature was 4.0 and is now 2.0"),
        ("rfs", "--config.seed=0", "teacher.kind was frozen"),
    ],
)
def test_a_change_under_a_student_is_refused(distilled, train, config, flag, message, capsys):
    before = snapshot(distilled)
    assert train(config, distilled, flag) == 2
    assert message in capsys.readouterr().err
    assert snapshot(distilled) == before


def test_an_unfit_teacher_is_refused_before_compiling(distilled, data_dir, refusal, tmp_path):
    flags = f"--config.teacher.path={distilled}", f"--workdir={tmp_path}", f"--data_dir={data_dir}"
    assert "no equivariance or invariance head" in refusal("train", "--config=ier_distill", *flags)
    assert "other classes: it lacks" in refusal("train", "--config=rfs_distill:fc100", *flags)
    assert not snapshot(tmp_path)


def test_osd_on_train_and_val_classes(train, data_dir, tmp_path, monkeypatch, capsys):
    workdir, both = tmp_path / "whole", "--config.data.train_on_val=true"
    assert train("osd", workdir, both) == 0
    assert main(["evaluate", f"--model={workdir}", f"--data_dir={data_dir}", "--episodes=2"]) == 0
    assert capsys.readouterr().out.count("Trained on train + val classes") == 2
    assert results(workdir)["model"]["splits"] == ["train", "val"]
    assert results(workdir)["data"]["classes_seen_in_training"] == 0
    assert not any("val_1shot" in line for line in read_metrics(workdir))
    teacher, teachers_weights = fsl_jax.load_model(workdir), weights(workdir)
    assert len(set(teacher.classes)) == 80

    with monkeypatch.context() as patch:
        cut_off_after(patch, 1)
        assert train("osd", tmp_path / "cut", both) == 130
    assert train("osd", tmp_path / "cut", both) == 0
    assert weights(tmp_path / "cut") == teachers_weights

    # The student can be exported instead, with no more training. Its biases have moved further.
    assert train("osd", workdir, both, "--config.teacher.scored=false") == 0
    assert results(workdir)["model"]["weights"] == "student"
    moved = [
        np.abs(model.variables["params"]["backbone"]["block_4"]["norm_3"]["bias"]).sum()
        for model in (teacher, fsl_jax.load_model(workdir))
    ]
    assert 0 < 10 * moved[0] < moved[1]

    assert train("osd", workdir, both, "--config.epochs=300") == 2  # It would stretch the cosine.
    assert "epochs was 200" in capsys.readouterr().err


def test_supervised_cifar100_reports_its_classifiers_error_rate(train, data_dir, tmp_path, capsys):
    assert train("rfs:cifar100", tmp_path) == 0
    model, test = fsl_jax.load_model(tmp_path), open_data("cifar100", data_dir).split("test")
    pixels = model.preprocessing.normalise(test.images)
    guesses = np.argmax(model.network.apply(model.variables, pixels)["classifier"], axis=1)
    error = 100 * np.mean(guesses != test.labels)
    (score,) = results(tmp_path)["scores"]
    assert (score["error"], score["ways"], score["shots"]) == (pytest.approx(error), 100, None)
    assert (
        f"Error rate on 400 test images of cifar100, after 4 steps: {error:.2f}%"
        in capsys.readouterr().out
    )
    assert fsl_jax.evaluate(tmp_path, data_dir=data_dir) == results(tmp_path)
    assert not any(key.startswith("val") for line in read_metrics(tmp_path) for key in line)
