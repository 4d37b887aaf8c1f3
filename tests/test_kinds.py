"""Each distinct kind of run in the papers' tables, each backbone and `ier_osd` train."""

import jax
import numpy as np
import pytest
from helpers import batches, noise_split, untrained_model

from fsl_jax.apps.reproduce.papers import TABLES
from fsl_jax.apps.reproduce.runs import Job, Run
from fsl_jax.training.recipe import make_recipe
from fsl_jax.training.state import initial_state
from fsl_jax.training.step import make_step

pytestmark = pytest.mark.usefixtures("quick_compiler", "accelerator_conv")

SPLIT = noise_split([4] * 3)
TINY = {"batch_size": 4, "model.widths": (2, 3, 4, 4), "optimizer.learning_rate": 0.01}


def config_of(run, **changes):
    return Job(run, changes=TINY | changes).config


def terms_of(run):
    return tuple(name for name, weight in config_of(run).loss.items() if weight)


def kind(run):
    """What shapes the step. Backbones, sizes, weights and Table 9's sets only fill it in."""
    c = config_of(run)
    views = "windows" if c.views[1:].isdigit() else c.views
    return views, terms_of(run), c.teacher.kind, bool(c.cutmix.share)


RUNS = dict.fromkeys(row.run for table in TABLES.values() for row in table.rows)
OURS = [Run("ier_osd", "cifar_fs").with_overrides(f"mix{p}", {"cutmix.share": p}) for p in (0, 0.5)]
KINDS = {kind(run): run for run in [*OURS, *reversed(RUNS)]}
BACKBONES = {config_of(run).model.backbone: run for run in reversed(RUNS)}
EXAMPLES = dict.fromkeys([*KINDS.values(), *BACKBONES.values()])


def recipe_of(run, changes):
    teacher = run.teacher and untrained_model(recipe_of(run.teacher, changes), SPLIT)
    return make_recipe(config_of(run, **changes), SPLIT, teacher)


@pytest.mark.parametrize("run", EXAMPLES, ids=lambda run: run.name)
def test_it_trains(run):
    recipe = recipe_of(run, {} if run in BACKBONES.values() else {"model.backbone": "shallow"})
    state, step = initial_state(recipe), make_step(recipe)
    for batch in batches(SPLIT, batch_size=4, negatives=4, steps=3, seed=0):
        state, metrics = step(state, batch)
    assert set(metrics) == {"loss", "learning_rate", *terms_of(run)}
    assert all(0 < value < np.inf for value in metrics.values())
    # Biases start at 0, so only a gradient can have moved one. This is the backbone's first.
    backbone = state.params["backbone"]
    assert np.any(backbone[min(backbone)]["norm_1"]["bias"])
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(state))
