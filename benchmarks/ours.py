"""Our side of each benchmark, through the code that `train` and `evaluate` run."""

import atexit
import contextlib
import io
from pathlib import Path

import jax
import numpy as np
from ml_collections import ConfigDict

import fsl_jax
from benchmarks.data import base_split, noise_split
from benchmarks.harness import Figures, Job
from fsl_jax.apps.reproduce.cost import stand_in_recipe
from fsl_jax.data.split import Split
from fsl_jax.training.feeding import calls, steps_per_call
from fsl_jax.training.multistep import make_call
from fsl_jax.training.progress import Progress
from fsl_jax.training.state import initial_state


def step(config: ConfigDict, size: int, steps: int | None) -> Job:
    """By default one call. Unlike the peer's, these steps augment their images."""
    return _training(config, noise_split(config, size), steps)


def epoch(config: ConfigDict) -> Job:
    split = base_split(config)
    return _training(config, split, len(split.images) // config.batch_size)


def evaluation(path: Path, episodes: int) -> Job:
    """A round includes reading the images. The first also compiles the solver for its episodes."""
    model = fsl_jax.load_model(path)

    def run() -> Figures:
        scores = fsl_jax.evaluate(model, episodes=episodes)["scores"]
        return {"count": 1} | {f"{row['shots']}-shot": row["accuracy"] for row in scores}

    return Job(lambda: fsl_jax.evaluate(model, shots=1, episodes=2), run, _device)


def _training(config: ConfigDict, split: Split, steps: int | None) -> Job:
    recipe = stand_in_recipe(config, split)
    steps = steps or steps_per_call(recipe)
    state, call = initial_state(recipe), make_call(recipe)
    images = recipe.images_per_step
    with contextlib.redirect_stderr(io.StringIO()):  # The bar is not shown.
        progress = Progress("", 0, recipe.steps, images)
    loader = calls(recipe, 0, (steps,))
    atexit.register(loader.close)  # Its thread must end before the interpreter does.

    def warm_up() -> None:
        nonlocal state
        _, inputs = next(calls(recipe, 0, ()))
        one = jax.device_put(np.int32(1), inputs.count.sharding)
        state, _ = jax.block_until_ready(call(state, inputs._replace(count=one)))

    def run() -> Figures:
        nonlocal state
        progress.restart()
        for reached, inputs in progress.timed(loader):
            state, metrics = call(state, inputs)
            progress.add(reached, metrics)
            if reached % steps == 0:
                line = progress.wait()
                return {"count": steps * images, "data_wait": line["data_wait"]}
        raise ValueError("the config has too few steps for so many rounds.")

    return Job(warm_up, run, _device)


def _device() -> tuple[str, int | None]:
    device = jax.local_devices()[0]
    name = f"{jax.local_device_count()} × {device.device_kind}, JAX {jax.__version__}"
    return name, (device.memory_stats() or {}).get("peak_bytes_in_use")
