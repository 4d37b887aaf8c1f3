"""Against what the IER authors' code computes, in float64, from seeded weights and inputs."""

import dataclasses
import json
import re
from pathlib import Path

import jax
import numpy as np
import optax
import pytest
from flax.traverse_util import flatten_dict, unflatten_dict
from helpers import noise_split, relative_error
from oracle import inputs

from fsl_jax import load_config
from fsl_jax.data.loader import Batch
from fsl_jax.methods.views.sets import VIEW_SETS
from fsl_jax.methods.views.transforms import TransformSet
from fsl_jax.models import conv
from fsl_jax.models.model import Model, Preprocessing
from fsl_jax.training.recipe import make_recipe
from fsl_jax.training.state import TrainState
from fsl_jax.training.step import make_step

EXPECTED = json.loads((Path(__file__).parent / "oracle" / "expected.json").read_text())

LAYERS = [
    (r"layer(\d)\.0\.conv(\d)", r"backbone/block_\1/conv_\2"),
    (r"layer(\d)\.0\.bn(\d)", r"backbone/block_\1/norm_\2"),
    (r"layer(\d)\.0\.downsample\.0", r"backbone/block_\1/conv_shortcut"),
    (r"layer(\d)\.0\.downsample\.1", r"backbone/block_\1/norm_shortcut"),
    ("classifier", "classifier/output"),
    ("eq_head", "equivariance_head"),
    ("inv_head", "invariance_head"),
    (r"\.0$", "/linear_1"),
    (r"\.1$", "/norm_1"),
    (r"\.3$", "/linear_2"),
    (r"\.4$", "/norm_2"),
    (r"\.6$", "/output"),
]
THEIR_OUTPUTS = {
    "classifier": "class_logits",
    "equivariance_head": "transform_logits",
    "invariance_head": "invariant",
}


def our_name(theirs):
    layer, _, leaf = theirs.rpartition(".")
    for pattern, replacement in LAYERS:
        layer = re.sub(pattern, replacement, layer)
    if leaf.startswith("running_"):
        return f"batch_stats/{layer}/{leaf.removeprefix('running_')}"
    if leaf == "weight":
        leaf = "scale" if "norm" in layer else "kernel"
    return f"params/{layer}/{leaf}"


def our_variables(seed):
    arrays = {
        our_name(name): value.transpose(2, 3, 1, 0) if value.ndim == 4 else value.T
        for name, value in inputs.state_dict(seed).items()
    }
    return unflatten_dict(arrays, sep="/")


@pytest.fixture(scope="module")
def variables():
    return our_variables(0)


@pytest.fixture(scope="module", autouse=True)
def true_float32():
    with jax.default_matmul_precision("highest"):
        yield


class GivenViews(TransformSet):
    def __call__(self, key, views, augment):
        return views, np.tile(np.arange(16), (inputs.BATCH, 1))


SPLIT = noise_split([2] * 32 + [1] * 32, size=32)
AS_GIVEN = Preprocessing(32, mean=(0,) * 3, std=(1 / 255,) * 3)


def shipped_recipe(name, teacher=None):
    """A shipped recipe. The oracle's inputs are normalised views already, with no dropout."""
    overrides = {"batch_size": inputs.BATCH, "model.drop_rate": 0, "dtype": "float32"}
    recipe = make_recipe(load_config(name, overrides), SPLIT, teacher)
    views = GivenViews(VIEW_SETS["m16"].windows, turns=4)
    method = dataclasses.replace(recipe.method, views=views)
    return dataclasses.replace(recipe, method=method, preprocessing=AS_GIVEN)


@pytest.fixture(scope="module", params=["ier", "ier_distill"])
def method(request):
    return request.param


@pytest.mark.parametrize("size", [32, 84])
def test_inference(variables, size):
    outputs = jax.jit(shipped_recipe("ier").network.apply)(variables, inputs.views(size)[:, 0])
    ours = {THEIR_OUTPUTS.get(name, name): value[0, :8] for name, value in outputs.items()}
    ours["feature_norms"] = np.linalg.norm(outputs["features"], axis=-1)
    for name, theirs in EXPECTED[f"inference_{size}"].items():
        assert relative_error(ours[name], theirs) < 1e-4, name


@pytest.fixture(scope="module")
def three_steps(method, variables):
    return take_steps(3, method, variables)


def take_steps(count, method, variables):
    """The state and metrics after each step."""
    recipe = shipped_recipe("ier")
    if method == "ier_distill":
        origin = {"views": "m16", "generation": 0}
        teacher = Model(recipe.network, our_variables(1), AS_GIVEN, SPLIT.classes, origin)
        recipe = shipped_recipe(method, teacher)
    state = TrainState(
        step=np.int32(0),
        opt_state=recipe.method.optimizer.init(variables["params"]),
        terms={"invariance": inputs.bank()},
        teacher=recipe.method.teacher and recipe.method.teacher.start(variables),
        params=variables["params"],
        collections={"batch_stats": variables["batch_stats"]},
    )
    batch = Batch(inputs.views(), inputs.LABELS, inputs.BANK_INDEX, inputs.NEGATIVE_INDEX)
    step, history = make_step(recipe), []
    for _ in range(count):
        state, metrics = jax.tree.map(np.array, step(state, batch))
        history.append((state, metrics))
    return history


@pytest.mark.parametrize(("step", "tolerance"), [(0, 1e-4), (1, 1e-3), (2, 2e-2)])
def test_losses(method, three_steps, step, tolerance):
    _, metrics = three_steps[step]
    theirs = EXPECTED[method]["losses"][step]
    for name, value in (theirs | {"loss": sum(theirs.values())}).items():
        assert relative_error(metrics[name], value) < tolerance, name


def test_first_gradients(method, three_steps, variables, monkeypatch):
    def errors(state):
        # After one step, SGD's momentum holds the gradient plus the weight decay.
        momentum = optax.tree.get(state.opt_state, "trace")
        grads = jax.tree.map(lambda m, w: m - 5e-4 * w, momentum, variables["params"])
        grads, expected = flatten_dict({"params": grads}, sep="/"), EXPECTED[method]
        return [
            (relative_error(np.linalg.norm(grads[our_name(name)]), theirs), name)
            for name, theirs in expected["first_gradient_norms"].items()
        ]

    found = sorted(errors(three_steps[0][0]))
    if found[-2][0] < 1e-3 < found[-1][0] < 2e-3:
        # A processor's rounding can move an activation across a kink, and one norm with it. If that
        # is the cause, the error goes away with the other convolution, which rounds differently.
        monkeypatch.setattr(conv, "conv", conv._xla_conv)
        found = sorted(errors(take_steps(1, method, variables)[0][0]))
    assert found[-1][0] < 1e-3, found[-3:]


def test_bank_statistics_and_weights(method, three_steps):
    first, last = three_steps[0][0], three_steps[-1][0]
    running_mean = first.collections["batch_stats"]["backbone"]["block_1"]["norm_1"]["mean"]
    for name, ours in (
        ("bank_row_5_after_first_step", first.terms["invariance"][5]),
        ("layer1_bn1_running_mean_after_first_step", running_mean),
        ("final_classifier_bias", last.params["classifier"]["output"]["bias"]),
    ):
        assert relative_error(ours[:8], EXPECTED[method][name]) < 1e-3, name
    untouched = np.setdiff1d(np.arange(inputs.BANK_ROWS), inputs.BANK_INDEX)
    np.testing.assert_array_equal(last.terms["invariance"][untouched], inputs.bank()[untouched])
