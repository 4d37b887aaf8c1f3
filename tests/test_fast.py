"""The `fast` recipe, and whole runs with its optimiser and its sampled copies."""

import jax
import numpy as np
import pytest
import shallow
from helpers import batches, noise_split, on_eight_devices, read_metrics

import fsl_jax
from benchmarks.flops import training_flops
from fsl_jax.apps.reproduce.cost import stand_in_recipe
from fsl_jax.data.benchmarks import SIZES
from fsl_jax.methods.checks import check_config
from fsl_jax.training.recipe import make_recipe
from fsl_jax.training.state import abstract_state, initial_state
from fsl_jax.training.step import make_step

pytestmark = pytest.mark.usefixtures("quick_compiler", "accelerator_conv")

LONG = "fast:cifar_fs,long"
SPLIT = noise_split([4] * 3)
TINY = {
    "model.widths": (4, 4, 4, 8),
    "model.backbone": "shallow",
    "batch_size": 8,
    "dtype": "float32",
}
RUN = TINY | {"data.images_per_class": 1, "epochs": 1, "log_every": 1, "eval.episodes": 0}


@pytest.mark.parametrize("optimizer", ["muon", "adamw"])
def test_a_run_resumes_to_the_same_bits(optimizer, data_dir, tmp_path):
    def train(name, **more):
        config = fsl_jax.load_config("fast", RUN | {"optimizer.name": optimizer} | more)
        fsl_jax.train(config, tmp_path / name, data_dir=data_dir)
        return (tmp_path / name / "model" / "weights.safetensors").read_bytes()

    assert train("resumed", max_steps=3) != train("unbroken") == train("resumed")
    with pytest.raises(fsl_jax.InputError, match="epochs was 1 and is now 2"):
        train("resumed", epochs=2)  # The schedule has followed the first length.


def test_eight_devices_give_one_devices_losses(data_dir, tmp_path):
    """Muon's run has AdamW in it, for the parameters that are not kernels."""
    settings = RUN | {"max_steps": 4}
    fsl_jax.train(fsl_jax.load_config("fast", settings), tmp_path / "one", data_dir=data_dir)
    flags = [f"--config.{key}={value}" for key, value in settings.items()]
    flags += f"--workdir={tmp_path / 'eight'}", f"--data_dir={data_dir}"
    flags += [f"--plugin={shallow.__file__}"]
    on_eight_devices("train", "--config=fast", *flags).check_returncode()
    one, eight = ([x["loss"] for x in read_metrics(tmp_path / name)] for name in ("one", "eight"))
    assert eight == pytest.approx(one, rel=1e-3)


@pytest.mark.parametrize("copies", [1, 2])
def test_invariance_trains_on_sampled_copies(copies):
    settings = TINY | {"sampling.copies": copies, "views": "m8"}
    recipe = make_recipe(fsl_jax.load_config("ier", settings), SPLIT)
    (batch,) = batches(SPLIT, batch_size=8, negatives=4, steps=1, seed=0)
    before = jax.tree.map(np.array, initial_state(recipe))
    after, metrics = make_step(recipe)(before, batch)
    assert recipe.images_per_step == 8 * copies
    assert after.params["equivariance_head"]["output"]["bias"].shape == (8,)
    assert 0 < metrics["invariance"] < np.inf
    assert set(
        np.flatnonzero((after.terms["invariance"] != before.terms["invariance"]).any(axis=1))
    ) == set(batch.rows)
    # It starts at 0, so decay cannot have moved it.
    assert np.any(after.params["invariance_head"]["norm_1"]["bias"])


def test_a_joint_classifier_can_teach_the_turns():
    settings = TINY | {"teacher.kind": "frozen", "loss.kl_transform": 1.0}
    recipe = stand_in_recipe(fsl_jax.load_config("fast", settings), SPLIT)
    _, metrics = jax.eval_shape(make_step(recipe), abstract_state(recipe), recipe.loader(0))
    assert "kl_transform" in metrics


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_the_step_has_no_loop_on_accelerators(platform):
    recipe = make_recipe(
        fsl_jax.load_config("fast", TINY | {"dtype": "bfloat16", "model.backbone": "resnet12"}),
        SPLIT,
    )
    (batch,) = batches(SPLIT, batch_size=8, negatives=0, steps=1, seed=0)
    lowered = jax.export.export(make_step(recipe), platforms=[platform])
    assert "stablehlo.while" not in lowered(abstract_state(recipe), batch).mlir_module()


@pytest.mark.parametrize("option", ["", ",long", ",small"])
def test_it_has_a_config_for_every_benchmark_and_for_a_folder(option, tmp_path):
    for data in *SIZES, tmp_path:
        config = fsl_jax.load_config(f"fast:{data}{option}")
        check_config(config)
        assert config.epochs == {"": 25, ",long": 32, ",small": 10}[option]
    assert config.batch_size == 64


@pytest.mark.parametrize("data", ["mini_imagenet", "meta_dataset"])
def test_its_step_takes_the_larger_benchmarks_images(data):
    config = fsl_jax.load_config(f"fast:{data}", {"batch_size": 4})
    recipe = make_recipe(config, noise_split([2] * 3, config.data.image_size))
    _, metrics = jax.eval_shape(make_step(recipe), abstract_state(recipe), recipe.loader(0))
    assert {"class", "equivariance"} <= set(metrics)


@pytest.mark.parametrize(
    ("spec", "least", "most"),
    # An epoch has 38,400 images, and at full width the convolutions of each take 3.14 GFLOP. RFS
    # has 90 epochs. In `fast` they come to 0.76 and 2.18 PFLOP, to which Muon adds over 3%.
    [("rfs", 10.8, 11.0), ("rfs_distill", 33, 42), ("fast", 0.78, 1.1), (LONG, 2.25, 4.0)],
)
def test_a_recipe_stays_within_its_budget(spec, least, most):
    assert least < training_flops(fsl_jax.load_config(spec)) / 1e15 < most
