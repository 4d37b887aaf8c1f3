"""What version 0.2.0 wrote opens, resumes and gives the answers that it gave then."""

import json
import tarfile
from pathlib import Path

import jax
import numpy as np
import pytest
from fixtures.write_0_2_0 import RUNS
from helpers import read_metrics

import fsl_jax
from fsl_jax.data.datasets import open_data

pytestmark = pytest.mark.usefixtures("quick_compiler")


@pytest.fixture
def old(tmp_path, monkeypatch):
    with tarfile.open(Path(__file__).parent / "fixtures" / "0.2.0.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.setenv("FSL_JAX_DATA", str(tmp_path / "data"))
    return tmp_path


def images():
    return np.asarray(open_data("cifar_fs", None).split("test").images[:12])


@pytest.mark.parametrize("name", RUNS)
def test_a_finished_run_keeps_its_model_and_scores(name, old):
    stored = json.loads((old / name / "results.json").read_text())
    weights = (old / name / "model" / "weights.safetensors").read_bytes()
    assert fsl_jax.train(fsl_jax.load_config(name, RUNS[name]), old / name) == stored
    assert (old / name / "model" / "weights.safetensors").read_bytes() == weights
    features = fsl_jax.load_model(old / name / "model").embed(images())
    np.testing.assert_allclose(features, np.load(old / "answers.npz")[name], atol=1e-5)
    measured = fsl_jax.evaluate(old / name, shots=1, queries=2, episodes=10)
    assert measured["scores"][0] == pytest.approx(stored["scores"][0])
    assert measured["data"]["fingerprint"] == stored["data"]["fingerprint"]


@pytest.mark.parametrize("folder", ["cut_off", "from_scratch"])
def test_a_run_ends_where_the_unbroken_one_did(folder, old):
    fsl_jax.train(fsl_jax.load_config("ier_osd", RUNS["ier_osd"]), old / folder)
    ours, theirs = (read_metrics(old / name) for name in (folder, "ier_osd"))
    for name in "step", "loss", "invariance", "mse_features":
        assert [x[name] for x in ours] == pytest.approx([x[name] for x in theirs], rel=1e-3)
    ours, theirs = (fsl_jax.load_model(old / name).variables for name in (folder, "ier_osd"))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-3), ours, theirs)


def test_a_student_goes_on_from_its_checkpoint(old):
    (old / "rfs_distill" / "model" / "model.json").unlink()
    fsl_jax.train(fsl_jax.load_config("rfs_distill", RUNS["rfs_distill"]), old / "rfs_distill")
    features = fsl_jax.load_model(old / "rfs_distill").embed(images())
    np.testing.assert_allclose(features, np.load(old / "answers.npz")["rfs_distill"], atol=1e-5)


def test_a_saved_classifier_gives_its_probabilities(old):
    probabilities = fsl_jax.FewShotClassifier.load(old / "classifier").predict_proba(images())
    expected = np.load(old / "answers.npz")["probabilities"]
    np.testing.assert_allclose(probabilities, expected, atol=1e-3)
    assert np.ptp(expected) > 0.1
