"""Anyone's features on the same episodes, the exported answers, and several data sets at once."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
from fabricate import encode, save
from scipy.spatial.distance import cdist

import fsl_jax
from fsl_jax.cli.main import main
from fsl_jax.data.datasets import open_data

pytestmark = pytest.mark.usefixtures("quick_compiler", "accelerator_conv")

RNG = np.random.default_rng(0)
LABELS = RNG.permutation(np.arange(6).repeat(20)) * 7
FEATURES = RNG.normal(size=(42, 8))[LABELS] + RNG.normal(size=(120, 8))


@pytest.fixture(scope="module")
def model(tmp_path_factory, data_dir):
    workdir = tmp_path_factory.mktemp("model")
    settings = {"model.widths": (4, 4, 4, 16), "max_steps": 0, "eval.episodes": 0}
    fsl_jax.train(fsl_jax.load_config("rfs:glyphs", settings), workdir, data_dir=data_dir)
    return workdir


def test_solving_linear_systems_does_not_hang_with_two_threads():
    """These are the sizes of five shots with five copies, from a `small` model."""
    script = """
import fsl_jax, fsl_jax.models.batching, numpy as np
fsl_jax.models.batching.cores = lambda: 2
features = np.random.default_rng(0).normal(size=(1200, 160)), np.arange(1200) % 20
fsl_jax.evaluate(features=features, classifier=["lda", "ridge"], shots=25)
"""
    env = os.environ | {"PJRT_NPROC": "2"}
    subprocess.run([sys.executable, "-c", script], env=env, timeout=300, check=True)


def test_the_answers_let_another_method_be_paired(tmp_path, capsys):
    np.savez(tmp_path / "f.npz", features=FEATURES, labels=LABELS)
    flags = f"--features={tmp_path}/f.npz", f"--answers={tmp_path}/a.npz", "--episodes=20"
    assert main(["evaluate", *flags, "--classifier=nearest_neighbour,soft_kmeans"]) == 0
    found = np.load(tmp_path / "a.npz")
    support, query = found["5shot/support"], found["5shot/query"]
    nearest = [
        s[cdist(FEATURES[q], FEATURES[s], "cosine").argmin(1)]
        for s, q in zip(support, query, strict=True)
    ]
    classes = found["classes"].astype(int)
    assert (classes[found["5shot/nearest_neighbour/predicted"]] == LABELS[nearest]).all()
    assert (classes[found["5shot/query_labels"]] == LABELS[query]).all()
    accuracies = 100 * (LABELS[nearest] == LABELS[query]).mean(axis=1)
    np.testing.assert_allclose(found["5shot/nearest_neighbour/accuracy"], accuracies)
    assert f"{accuracies.mean():.2f}%" in capsys.readouterr().out
    assert found["1shot_unbalanced/soft_kmeans/accuracy"].shape == (20,)


def test_a_model_its_file_its_array_and_its_function_score_alike(model, data_dir, tmp_path, capsys):
    flags = f"--model={model}", "--data=glyphs", f"--data_dir={data_dir}"
    assert main(["embed", *flags, "--split=val", f"--output={tmp_path}/f.npz"]) == 0
    split, values = open_data("glyphs", data_dir).split("val"), np.load(tmp_path / "f.npz")
    ways = [
        fsl_jax.evaluate(model, split="val", support_copies=0, episodes=9, data_dir=data_dir)[
            "scores"
        ],
        fsl_jax.evaluate(features=tmp_path / "f.npz", episodes=9)["scores"],
        fsl_jax.evaluate(features=(values["features"], split.labels), episodes=9)["scores"],
        fsl_jax.score(values["features"], split, episodes=9),
        fsl_jax.score(fsl_jax.load_model(model).embed, split, episodes=9),
    ]
    assert len({tuple(row["accuracy"] for row in rows) for rows in ways}) == 1
    for copies in [], ["--support_copies=0"]:
        capsys.readouterr()
        assert main(["evaluate", *flags, "--episodes=9", *copies]) == 0
        assert ("replaced by 5 augmented copies" in capsys.readouterr().out) == (not copies)


def test_short_classes_can_be_left_out():
    more = np.r_[FEATURES, FEATURES[:3]], np.r_[LABELS, [1] * 3]
    scores = fsl_jax.evaluate(features=more, episodes=9, skip_short_classes=True)["scores"]
    assert scores == fsl_jax.evaluate(features=(FEATURES, LABELS), episodes=9)["scores"]


def test_a_labelled_folder_is_embedded_with_its_labels(model, tmp_path):
    for name in "a/1", "a/2", "b/1":
        save(tmp_path / f"photos/{name}.png", encode(RNG.integers(0, 256, (9, 9, 3), np.uint8)))
    for folder, labels in ("photos", ["a", "a", "b"]), ("photos/a", []), ("", []):
        fsl_jax.embed(model, tmp_path / folder, tmp_path / "f.npz", cache=False)
        assert list(np.load(tmp_path / "f.npz").get("labels", [])) == labels


def test_several_data_sets_make_one_table(model, data_dir, tmp_path, capsys):
    flags = f"--model={model}", f"--data_dir={data_dir}", "--episodes=9", "--shots=1"
    assert (
        main(["evaluate", *flags, "--data=glyphs", "--data=fc100", f"--output={tmp_path}/r.json"])
        == 0
    )
    alone = fsl_jax.evaluate(model, "fc100", shots=1, episodes=9, data_dir=data_dir)
    assert json.loads((tmp_path / "r.json").read_text())[1] == alone
    head, _, row, *notes = capsys.readouterr().out.splitlines()
    assert head.split() == ["Data", "Split", "Episodes", "5-way", "1-shot"]
    assert row.split()[:4] == ["fc100", "test", "9", f"{alone['scores'][0]['accuracy']:.2f}%"]
    assert any(note.startswith("fc100: Not comparable") for note in notes)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"features": np.where(np.arange(120)[:, None] == 7, np.nan, FEATURES)}, "row 7 has a NaN"),
        ({"labels": LABELS[1:]}, "120 features"),
        ({"features": FEATURES[:, 0]}, "must be shaped [N, D]"),
        ({"labels": LABELS % 2}, "5 ways need as many classes"),
        ({"labels": np.where(LABELS, LABELS, np.nan)}, "is NaN"),
        ({"labels": LABELS.astype(object)}, "numbers or text"),
        ({"labels": None}, "but it has: features"),
    ],
)
def test_bad_features_are_refused_before_any_work(arrays, message, refusal, tmp_path):
    arrays = {"features": FEATURES, "labels": LABELS} | arrays
    np.savez(tmp_path / "f.npz", **{name: x for name, x in arrays.items() if x is not None})
    assert message in refusal("evaluate", f"--features={tmp_path}/f.npz")
