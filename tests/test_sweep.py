"""The episodic baselines, `sweep` with its tables and costs, and the report on its runs."""

import csv
import json
import re
import shlex
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.special import log_softmax
from scipy.stats import ttest_rel

import fsl_jax
from fsl_jax.apps.report.analysis import ModelAnalysis
from fsl_jax.apps.report.report import _by_seed
from fsl_jax.apps.reproduce.cost import stage_costs
from fsl_jax.apps.sweep import table
from fsl_jax.cli.main import main
from fsl_jax.methods.terms import EpisodeTerm

pytestmark = pytest.mark.usefixtures("quick_compiler", "accelerator_conv")

TINY = {"model.widths": (4, 4, 4, 8), "max_steps": 2, "data.images_per_class": 4}
TINY |= {"batch_size": 8, "episode.ways": 2, "episode.shots": 1, "pretrain.batch_size": 8}
TINY |= {"eval.episodes": 5, "eval.every": 0, "eval.support_copies": 0, "model.backbone": "shallow"}
FLAGS = [f"--config.{key}={value}" for key, value in TINY.items()]


@pytest.mark.parametrize("by_angle", [False, True])
def test_the_loss_of_an_episode(by_angle):
    x = np.random.default_rng(0).normal(size=(3, 6, 5))
    context = SimpleNamespace(outputs={"features": x.reshape(18, 1, 5)})
    losses, _, _ = EpisodeTerm(ways=3, shots=2, by_angle=by_angle)(context, None)
    pair = np.concatenate(x[:, 2:]), x[:, :2].mean(axis=1)
    distances = cdist(*pair, "cosine") if by_angle else cdist(*pair, "sqeuclidean") / 5
    expected = -log_softmax(-10 * distances, axis=1)[range(12), np.arange(3).repeat(4)]
    np.testing.assert_allclose(np.ravel(losses), expected, rtol=1e-4, atol=1e-5)


def test_a_sweep_of_the_baselines_resumes_and_is_reported(data_dir, tmp_path, capsys, monkeypatch):
    def sweep(*more):
        configs = "--config=protonet:glyphs", "--config=meta_baseline:glyphs"
        places = f"--workdir={tmp_path}", f"--data_dir={data_dir}"
        assert main(["sweep", *configs, *places, *FLAGS, *more]) == 0
        return capsys.readouterr()

    assert "±" not in sweep("--seeds=1").out.split("---")[-1]
    printed = sweep("--seeds=2")
    assert printed.err.count("is finished") == 2
    assert printed.out == (tmp_path / "table.md").read_text()
    assert re.search("on 5 episodes. Every run has .*max_steps=2", printed.out)
    runs = sorted((tmp_path / "runs").iterdir())
    scores = [json.loads((x / "results.json").read_text())["scores"][1]["accuracy"] for x in runs]
    with (tmp_path / "table.csv").open() as file:
        line = list(csv.DictReader(file))[-1]
    low, high = ttest_rel(scores[:2], scores[2:]).confidence_interval()
    expected = [np.mean(scores[:2]), np.std(scores[:2], ddof=1), (low + high) / 2, (high - low) / 2]
    figures = [float(line[key]) for key in ("mean", "std", "difference", "difference_ci95")]
    assert figures == pytest.approx(expected, abs=0.006)
    assert r"meta\_baseline:glyphs & 2 &" in (tmp_path / "table.tex").read_text()

    # Meta-Baseline's episodes go on from the classifier's weights, at a low rate.
    first, second = (fsl_jax.load_model(x) for x in (runs[0] / "stages" / "0", runs[0]))
    assert (first.has_classifier, second.has_classifier) == (True, False)
    kernels = [
        x.variables["params"]["backbone"]["block_4"]["conv_3"]["kernel"] for x in (first, second)
    ]
    assert 0 < np.abs(kernels[0] - kernels[1]).max() < 0.05

    # Pictures of each run would take most of this test's time.
    monkeypatch.setattr(ModelAnalysis, "tsne", lambda _: ([], 0, ""))
    monkeypatch.setattr(ModelAnalysis, "copies", lambda _: ([], None))
    fsl_jax.report(runs, tmp_path / "report.html", data_dir=data_dir)
    page = (tmp_path / "report.html").read_text()
    assert "over 5 episodes" in page
    assert f"{expected[0]:.2f} ± {expected[1]:.2f}" in page
    assert f"{runs[0].name}, stage 0 and 1 more seed" in page
    assert len(re.findall("seed − ", page)) == 3 * 2  # Three groups, at two numbers of shots.


def test_runs_on_other_episodes_are_not_seeds_of_one_row():
    configs = ({"seed": seed, "eval": {"seed": seed // 2}, "log_every": seed} for seed in range(3))
    runs = [SimpleNamespace(config=config, stage=0, analysis=True) for config in configs]
    assert [list(group) for group in _by_seed(runs)] == [[0, 1], [2]]


def test_a_dry_run_gives_commands_flops_and_hours(tmp_path, capsys):
    flags = "--config=rfs:fc100", f"--workdir={tmp_path}/none", "--seeds=2", "--dry_run"
    vary = "--vary=model.widths=[8,8,8,8],(64,160,320,640)", "--vary=config.epochs=90,9"
    assert main(["sweep", *flags, *vary]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert not (tmp_path / "none").exists()
    assert "--config.model.widths=[8,8,8,8]" in shlex.split(lines[1])
    # RFS takes 3.14 GFLOP for the convolutions of each of FC100's 36,000 images.
    flops = [float(re.search(r"([\d.]+) PFLOP", line)[1]) for line in lines if "PFLOP" in line]
    assert flops[2:4] == pytest.approx([3.14e-6 * 36_000 * n for n in (90, 9)], rel=0.02)
    assert flops[-1] == pytest.approx(sum(flops[:-1]), rel=0.01)
    assert "Not prepared yet: fc100" in lines[-1]


def test_a_dry_run_gives_the_steps_of_each_stage(tmp_path):
    plan = fsl_jax.sweep("meta_baseline:cifar_fs", tmp_path, seeds=1, dry_run=True)
    # CIFAR-FS has 38,400 training images, and the stages take 100 and 20 epochs.
    assert ": 30,000 steps of 128 images, then 9,600 steps of 80 images;" in plan


def test_a_teacher_and_each_generation_add_to_the_cost():
    costs = [x.cost.flops for x in stage_costs(fsl_jax.load_config("rfs_distill"), timed=False)]
    assert costs == pytest.approx([10.9e15, 14.5e15, 14.5e15], rel=0.01)
    long = fsl_jax.load_config("rfs", TINY | {"max_steps": None, "epochs": 10**6})
    assert stage_costs(long, timed=True)[0].cost.hours > 0


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--vary=epoch=1,2"], "Did you mean 'epochs'"),
        (["--vary=epochs=1,x"], "must be a whole number"),
        (["--vary=epochs"], "as in --vary=epochs=10,20"),
        (["--vary=epochs=1,1"], "given twice"),
        (["--vary=seed=1,2"], "as --seeds"),
        (["--vary=epochs=1,2", "--config.epochs=3"], "both set and varied"),
        (["--vary=loss.cosine_episode=0,1"], "needs config.sampler=episodes"),
        (["--seeds=0"], "--seeds"),
        (["--hours"], "needs --dry_run"),
    ],
)
def test_a_bad_sweep_is_refused_before_any_work(flags, message, refusal, tmp_path):
    assert message in refusal("sweep", "--config=rfs", f"--workdir={tmp_path}/s", *flags)
    assert not (tmp_path / "s").exists()


def test_every_row_is_checked_against_its_data_first(refusal, data_dir, tmp_path):
    flags = "--config=rfs:glyphs", f"--workdir={tmp_path}/s", f"--data_dir={data_dir}"
    assert "500 ways need" in refusal("sweep", *flags, "--vary=eval.ways=5,500")
    assert "mini_imagenet" in refusal("sweep", *flags, "--config=rfs:mini_imagenet")


def test_names_stay_text_in_every_table(tmp_path):
    runs = [table.Run("=a|b\\c%<i>", 0, None, diverged=True)]
    caption = table.caption(runs, {"init": "<b>\n\\input"})
    table.write(tmp_path / "table", table.summarise(runs), caption, keep=False)
    assert r"init=\<b> \\input." in (tmp_path / "table.md").read_text()
    assert (tmp_path / "table.tex").read_text().splitlines()[1].startswith(r"\begin{tabular}")
    assert r"| =a\|b\\c%\<i> | 0, 1 diverged |" in (tmp_path / "table.md").read_text()
    assert "\n'=a|b" in (tmp_path / "table.csv").read_text()
    assert r"=a\textbar{}b\textbackslash{}c\%\textless{}i" in (tmp_path / "table.tex").read_text()
