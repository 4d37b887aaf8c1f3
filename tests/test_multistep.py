"""Many steps in a call, and what feeds them."""

import types

import jax
import numpy as np
import pytest
from helpers import batches, noise_split

from fsl_jax import load_config
from fsl_jax.training import feeding, multistep, progress
from fsl_jax.training.recipe import make_recipe
from fsl_jax.training.state import initial_state
from fsl_jax.training.step import make_step

pytestmark = pytest.mark.usefixtures("quick_compiler", "accelerator_conv")

SPLIT = noise_split([10] * 4)
TINY = {"batch_size": 8, "views": "m4", "model.widths": (4, 4, 4, 8), "invariance.negatives": 9}
TINY |= {"model.backbone": "shallow"}


def recipe_of(steps, most):
    overrides = TINY | {"max_steps": steps, "steps_per_call": most, "dtype": "float32"}
    return make_recipe(load_config("ier", overrides | {"optimizer.learning_rate": 1e-3}), SPLIT)


@pytest.fixture(scope="module")
def one_by_one():
    recipe = recipe_of(7, None)
    state, step = initial_state(recipe), make_step(recipe)
    for batch in batches(SPLIT, batch_size=8, negatives=9, steps=7, seed=0):
        state, metrics = step(state, batch)
    return state, metrics


@pytest.mark.parametrize("resident", [True, False])
def test_calls_equal_single_steps_and_move_nothing_unasked(one_by_one, resident, monkeypatch):
    monkeypatch.setattr(feeding, "_RESIDENT_BYTES", SPLIT.images.nbytes - (not resident))
    recipe = recipe_of(7, 3)
    call, ends = multistep.make_call(recipe), []
    for periods in (), (2,):
        state = initial_state(recipe)
        with jax.transfer_guard("disallow"):
            for _, inputs in feeding.calls(recipe, 0, periods):
                assert (inputs.batches.images is None) == resident == (inputs.resident is not None)
                state, metrics = call(state, inputs)
        assert metrics.pop("diverged_at") == 0
        ends.append(jax.tree.leaves((state, metrics)))
    assert call._cache_size() == 1
    for long, short, single in zip(*ends, jax.tree.leaves(one_by_one), strict=True):
        np.testing.assert_array_equal(long, short)
        np.testing.assert_allclose(long, single, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("seed", range(5))
def test_calls_cover_each_step_once_and_end_where_something_is_due(seed):
    first, steps, most, *periods = np.random.default_rng(seed).integers(1, 30, 5).tolist()
    made = list(feeding.calls(recipe_of(first + steps, most), first, periods))
    ends, counts = [end for end, _ in made], [int(inputs.count) for _, inputs in made]
    assert ends == list(first + np.cumsum(counts))
    due = {s for s in range(first + 1, ends[-1]) if any(s % period == 0 for period in periods)}
    assert due <= set(ends)
    assert ends[-1] == first + steps
    assert all(count == most or end in due for end, count in zip(ends[:-1], counts, strict=False))
    assert max(counts) <= most


@pytest.mark.parametrize(
    ("spec", "size", "steps"),
    [("ier", 32, (5, 25)), ("ier", 84, (1, 3)), ("rfs", 32, (10, 50))],
)
def test_heavy_steps_make_short_calls(spec, size, steps, monkeypatch):
    recipe = make_recipe(load_config(spec), noise_split([2] * 64, size))
    for backend, expected in zip(("cpu", "gpu"), steps, strict=True):
        monkeypatch.setattr(jax, "default_backend", lambda backend=backend: backend)
        assert feeding.steps_per_call(recipe) == expected


def test_only_a_wait_that_leaves_the_device_idle_counts_as_waiting_for_data(monkeypatch):
    clock = types.SimpleNamespace(now=0.0)
    monkeypatch.setattr(progress, "time", types.SimpleNamespace(perf_counter=lambda: clock.now))

    class Loss(float):
        def is_ready(self):
            return clock.now >= self  # The time at which its call ends.

    def loader():
        for step, wait, ends_at in (1, 1, 5), (2, 2, 6), (3, 4, 10):
            clock.now += wait
            yield step, {"loss": Loss(ends_at), "diverged_at": 0}

    bar = progress.Progress("", 0, 3, images_per_step=20)
    for step, metrics in bar.timed(loader()):
        bar.add(step, metrics)
    clock.now = 10
    assert bar.wait() == {"loss": 10, "images_per_second": 6, "data_wait": (1 + 4) / 10}
