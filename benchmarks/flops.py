"""Counts the FLOPs of a whole training run, from the step's own program. Nothing is trained.

    python -m benchmarks.flops fast:cifar_fs rfs:cifar_fs ier:cifar_fs

A multiply-add is two. Convolutions count as direct ones, padding included, whatever route a
device takes. Augmentation, the teacher's pass and the optimiser count, and scoring does not.
"""

import argparse
from unittest import mock

import jax
import numpy as np
from ml_collections import ConfigDict

import fsl_jax
from fsl_jax.apps.reproduce.cost import blank_split, stand_in_recipe
from fsl_jax.apps.train.stages import stage_configs
from fsl_jax.data.benchmarks import SIZES
from fsl_jax.data.split import Split
from fsl_jax.models import conv
from fsl_jax.training.flops import count_flops
from fsl_jax.training.state import abstract_state
from fsl_jax.training.step import make_step


def training_flops(config: ConfigDict) -> int:
    """Those of all stages, on the whole of the config's benchmark."""
    classes, images = SIZES[config.data.name]["train"]
    counts = np.full(classes, min(images // classes, config.data.images_per_class or images))
    split = blank_split(counts, config.data.image_size)
    return sum(_stage_flops(stage, split) for stage in stage_configs(config))


def _stage_flops(config: ConfigDict, split: Split) -> int:
    recipe = stand_in_recipe(config, split)
    with mock.patch.object(conv, "conv", conv._xla_conv):
        step = jax.make_jaxpr(make_step(recipe))(abstract_state(recipe), recipe.loader(0))
    return count_flops(step.jaxpr) * recipe.steps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("configs", nargs="+")
    for spec in parser.parse_args().configs:
        print(f"{spec}: {training_flops(fsl_jax.load_config(spec)) / 1e15:.3f} PFLOP")


if __name__ == "__main__":
    main()
