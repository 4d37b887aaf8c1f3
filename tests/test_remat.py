"""Recomputing activations, and the choice to."""

import types

import jax
import numpy as np
import pytest
from helpers import noise_split

from fsl_jax import devices, load_config
from fsl_jax.training import feeding, multistep
from fsl_jax.training.recipe import make_recipe
from fsl_jax.training.state import initial_state

pytestmark = pytest.mark.usefixtures("quick_compiler", "accelerator_conv")

SPLIT = noise_split([4] * 4)
TINY = {"batch_size": 8, "model.widths": (4, 4, 4, 4), "model.drop_rate": 0.2}
TINY |= {"model.dropblock_ramp_steps": 1, "optimizer.learning_rate": 0.01}


def prepared(option="", remat=None, steps=2):
    settings = TINY | {"remat": remat, "max_steps": steps}
    recipe = make_recipe(load_config(f"rfs:glyphs{option}", settings), SPLIT)
    return recipe, initial_state(recipe), next(feeding.calls(recipe, 0, ()))[1]


@pytest.mark.parametrize("option", ["", ",resnet18", ",wrn28"])
def test_it_changes_no_result(option):
    """It takes one step, since a second would magnify the first one's rounding errors."""
    ends, convolutions = [], []
    for remat in False, True:
        recipe, *arguments = prepared(option, remat, steps=1)
        lowered = multistep.make_call(recipe).lower(*arguments)
        convolutions.append(lowered.as_text().count("stablehlo.convolution"))
        ends.append(jax.tree.leaves(lowered.compile()(*arguments)))
    assert convolutions[1] > convolutions[0]
    for kept, recomputed in zip(*ends, strict=True):
        np.testing.assert_allclose(recomputed, kept, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("remat", "needed", "chosen"),
    [
        (None, 10, [False]),
        (None, 15, [False, True]),
        (None, None, [False, True]),
        (False, 99, [False]),
    ],
)
def test_it_is_chosen_only_if_memory_is_short(remat, needed, chosen, monkeypatch):
    compiled = []

    def make_call(recipe):
        def compile():
            compiled.append(recipe.network.backbone.remat)
            if needed is None and not recipe.network.backbone.remat:
                raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Ran out of memory in hbm")

        return types.SimpleNamespace(lower=lambda *_: types.SimpleNamespace(compile=compile))

    monkeypatch.setattr(devices, "memory", lambda: 16)
    monkeypatch.setattr(multistep, "memory_needed", lambda _: needed)
    monkeypatch.setattr(multistep, "make_call", make_call)
    multistep.compile_call(
        make_recipe(load_config("rfs", TINY | {"remat": remat}), SPLIT), None, None
    )
    assert compiled == chosen
