"""ResNet-18 and WRN-28 against their published sizes, and forward passes in plain NumPy."""

import jax
import numpy as np
import pytest
from helpers import noise_split, relative_error
from numpy.lib.stride_tricks import sliding_window_view

from fsl_jax import load_config
from fsl_jax.training.recipe import make_recipe

pytestmark = pytest.mark.usefixtures("quick_compiler")


def network_and_shapes(spec, overrides):
    config = load_config(spec, {"batch_size": 1, "dtype": "float32"} | overrides)
    network = make_recipe(config, noise_split([1] * 100, size=32)).network
    return network, jax.eval_shape(network.init, jax.random.key(0), np.zeros((1, 32, 32, 3)))


@pytest.mark.parametrize(
    ("spec", "parameters"),
    [
        ("ier:meta_dataset", 11_689_512 - 513 * 1000),  # With ImageNet's classifier, less that.
        ("ier:cifar_fs,resnet18", 11_689_512 - 513 * 1000),
        ("cifar100_supervised", 36_536_884 - 641 * 100),
    ],
)
def test_parameter_counts(spec, parameters):
    _, shapes = network_and_shapes(spec, {})
    assert sum(leaf.size for leaf in jax.tree.leaves(shapes["params"]["backbone"])) == parameters


def windows(x, size, stride):
    x = np.pad(x, ((0, 0), *[(size // 2, size // 2)] * 2, (0, 0)))
    return sliding_window_view(x, (size, size), (1, 2))[:, ::stride, ::stride]


def conv(x, layer, stride=1):
    return np.einsum("nyxcij,ijck->nyxk", windows(x, len(layer["kernel"]), stride), layer["kernel"])


def norm(x, layer):
    return (x - layer["mean"]) / np.sqrt(layer["var"] + 1e-5) * layer["scale"] + layer["bias"]


def resnet18(x, w):
    x = norm(conv(x, w["conv_stem"], 2), w["norm_stem"]).clip(0)
    x = windows(x, 3, 2).max(axis=(-2, -1))
    for stage, number in np.ndindex(4, 2):
        b, stride = w[f"block_{stage + 1}_{number + 1}"], 2 if stage and not number else 1
        y = norm(conv(x, b["conv_1"], stride), b["norm_1"]).clip(0)
        y = norm(conv(y, b["conv_2"]), b["norm_2"])
        shortcut = norm(conv(x, b["conv_shortcut"], 2), b["norm_shortcut"]) if stride == 2 else x
        x = (y + shortcut).clip(0)
    return x.mean(axis=(1, 2))


def wrn28(x, w):
    x = conv(x, w["conv_stem"])
    for stage, number in np.ndindex(3, 4):
        b, stride = w[f"block_{stage + 1}_{number + 1}"], 2 if stage and not number else 1
        a = norm(x, b["norm_1"]).clip(0)
        y = conv(norm(conv(a, b["conv_1"], stride), b["norm_2"]).clip(0), b["conv_2"])
        x = y + (x if number else conv(a, b["conv_shortcut"], stride))
    return norm(x, w["norm_end"]).clip(0).mean(axis=(1, 2))


def merge(a, b):
    return {k: merge(a[k], b[k]) if k in a and k in b else (a | b)[k] for k in a | b}


@pytest.mark.parametrize("reference", [resnet18, wrn28])
def test_inference_matches_numpy(reference):
    network, shapes = network_and_shapes(
        f"rfs:cifar_fs,{reference.__name__}", {"model.widths": (2, 3, 4, 8)}
    )
    rng = np.random.default_rng(0)

    def draw(leaf):
        if leaf.ndim == 1:
            return rng.uniform(0.5, 1.5, leaf.shape)
        return rng.standard_normal(leaf.shape) / np.sqrt(np.prod(leaf.shape[:-1]))

    variables, images = jax.tree.map(draw, shapes), rng.standard_normal((3, 44, 44, 3))
    with jax.default_matmul_precision("highest"):
        ours = jax.jit(network.apply)(variables, images)["features"]
    theirs = reference(images, merge(*(part["backbone"] for part in variables.values())))
    assert relative_error(ours, theirs) < 1e-5
    assert relative_error(theirs[0], theirs[1]) > 1e-3  # The input reaches the features.
