"""What a config's training costs, in FLOPs or in hours on this device. No data is needed."""

import copy
import functools
import time
from typing import NamedTuple

import jax
import numpy as np
from ml_collections import ConfigDict

from fsl_jax import files
from fsl_jax.apps.train.pretrained import shaped_like
from fsl_jax.apps.train.scores import training_splits
from fsl_jax.apps.train.stages import stage_configs
from fsl_jax.data.benchmarks import SIZES
from fsl_jax.data.datasets import open_data
from fsl_jax.data.split import Split
from fsl_jax.models.model import Model
from fsl_jax.models.network import Network
from fsl_jax.models.origin import default_origin
from fsl_jax.training.flops import count_flops
from fsl_jax.training.recipe import Recipe, count_steps, make_recipe
from fsl_jax.training.saved import load_model
from fsl_jax.training.state import initial_state
from fsl_jax.training.step import make_step

_TIMED_SECONDS, _LEAST_TIMED_STEPS = 2, 2
_MOST_PER_CLASS = 1000  # A step costs the same with more, and Meta-Dataset has millions.


class Cost(NamedTuple):
    flops: float
    hours: float | None

    def __str__(self) -> str:
        hours = "" if self.hours is None else f", {self.hours:,.2f} hours"
        return f"{float(f'{self.flops / 1e15:.3g}'):,g} PFLOP{hours}"

    def share(self, share: float) -> "Cost":
        return Cost(share * self.flops, None if self.hours is None else share * self.hours)


class StageCost(NamedTuple):
    steps: int
    images_per_step: int
    cost: Cost


def total(costs: list[Cost]) -> Cost:
    hours = [each.hours for each in costs if each.hours is not None]
    return Cost(sum(each.flops for each in costs), sum(hours) if hours else None)


def training_size(config: ConfigDict, data_dir: files.PathLike | None = None) -> tuple[int, int]:
    """The classes and the images that are trained on. Only a user's own data has to be opened."""
    data, most = config.data, config.data.images_per_class
    if data.name in SIZES:
        sizes = SIZES[data.name]
    else:
        options = {"split_seed": data.split_seed, "class_depth": data.class_depth}
        store = open_data(data.name, data_dir, fetch=True, size=data.image_size, **options)
        sizes = {name: (len(x.classes), len(x.images)) for name, x in store.splits.items()}
    parts = [sizes[name] for name in training_splits(config) if name in sizes]
    images = sum(min(count, classes * most) if most else count for classes, count in parts)
    return sum(classes for classes, _ in parts), images


def stage_costs(
    config: ConfigDict, *, timed: bool, data_dir: files.PathLike | None = None
) -> list[StageCost]:
    """Each stage's steps and their cost, without compiling or scoring.

    The FLOPs are three times the network's forward pass, and once more for a teacher like it.
    """
    start = load_model(config.init) if config.init else None
    config = shaped_like(config, start) if start else config
    (classes, images), costs = training_size(config, data_dir), []
    counts = np.full(classes, min(-(-images // classes), _MOST_PER_CLASS))
    split = blank_split(counts, config.data.image_size)
    for stage in stage_configs(config):
        steps = count_steps(stage, images)
        recipe = make_recipe(_with_ema(stage), split, None, start)
        passes = (3 + (stage.teacher.kind != "none")) * recipe.images_per_step * steps
        side = recipe.preprocessing.image_size
        flops = passes * _forward_flops(Network(recipe.method.backbone, {}), side)
        seconds = _seconds_of_a_step(stand_in_recipe(stage, split, start)) if timed else None
        cost = Cost(flops, seconds and seconds * steps / 3600)
        costs.append(StageCost(steps, recipe.images_per_step, cost))
    return costs


def blank_split(counts: np.ndarray, side: int) -> Split:
    """Classes with these numbers of black images, which take no memory."""
    blank = np.broadcast_to(np.uint8(0), (counts.sum(), side, side, 3))
    return Split("train", blank, tuple(map(str, range(len(counts)))), counts)


def stand_in_recipe(config: ConfigDict, split: Split, start: Model | None = None) -> Recipe:
    """A frozen teacher is left untrained, which costs a step the same."""
    recipe = make_recipe(_with_ema(config), split, None, start)
    if config.teacher.kind != "frozen":
        return recipe
    origin = default_origin("", recipe.method.augment) | {"views": config.views}
    variables = initial_state(recipe).variables
    teacher = Model(recipe.network, variables, recipe.preprocessing, split.classes, origin)
    return make_recipe(config, split, teacher, start)


def _with_ema(config: ConfigDict) -> ConfigDict:
    """With an EMA teacher for a frozen one, the network is the same, and no model is needed."""
    config = copy.deepcopy(config)
    config.teacher.kind = config.teacher.kind.replace("frozen", "ema")
    return config


@functools.cache
def _forward_flops(network: Network, side: int) -> int:
    image = jax.ShapeDtypeStruct((1, side, side, 3), np.float32)
    return count_flops(jax.make_jaxpr(network.apply)(network.shapes(side)[1], image).jaxpr)


def _seconds_of_a_step(recipe: Recipe) -> float:
    state, batch = initial_state(recipe), recipe.loader(0)
    step = make_step(recipe)
    state, _ = jax.block_until_ready(step(state, batch))  # This one warms up.
    start, count = time.perf_counter(), 0
    while count < _LEAST_TIMED_STEPS or time.perf_counter() - start < _TIMED_SECONDS:
        state, _ = jax.block_until_ready(step(state, batch))
        count += 1
    return (time.perf_counter() - start) / count
