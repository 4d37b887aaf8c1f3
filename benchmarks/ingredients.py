"""What each ingredient of `fast` is worth on CIFAR-FS's validation classes, in a cheap trial.

    python -m benchmarks.ingredients --workdir=runs/ingredients
    python -m benchmarks.ingredients --workdir=runs/ingredients --only fast --config.KEY=VALUE

A trial trains half of `fast`'s widths for 12 epochs, on images scaled down to 16 px after their
augmentation. Its cosine scale is 10. That takes about six minutes of one core, and finished trials
are reused.
"""

import argparse
import dataclasses
import hashlib
import sys
from pathlib import Path
from typing import Any

import jax
import numpy as np

import fsl_jax
from benchmarks.paired import episode_accuracies
from benchmarks.small_methods import row
from fsl_jax import devices
from fsl_jax.cli.overrides import take_overrides
from fsl_jax.data.datasets import open_data
from fsl_jax.evaluation.protocol import episode_protocol
from fsl_jax.models.model import Model, Preprocessing
from fsl_jax.training.loop import run_steps
from fsl_jax.training.recipe import make_recipe

_SIDE = 16
# The decay is stronger than `fast`'s, because a trial has half as many steps.
_SMALLER = {"model.widths": (16, 40, 80, 160), "epochs": 12, "optimizer.weight_decay": 0.2}
_SMALLER |= {"model.cosine_scale": 10, "optimizer.warmup_share": 0.05, "optimizer.decay_share": 0.7}
_SCORING = {"eval.episodes": 3000, "eval.support_copies": 0}

TRIALS: dict[str, dict[str, Any]] = {
    "fast": {},
    # Each of these takes one ingredient out. SGD's rate is the papers', raised with the batch.
    "sgd": {
        "optimizer.name": "sgd",
        "optimizer.learning_rate": 0.2,
        "optimizer.weight_decay": 5e-4,
    },
    "no_turns": {"views": "standard", "loss.equivariance": 0},
    "turns_head": {"model.joint_labels": False, "model.head_layers": 1},
    "linear": {"model.cosine_scale": None},
}


class _ScaledDown(Preprocessing):
    def normalise(self, pixels: jax.Array) -> jax.Array:
        small = jax.image.resize(pixels, (*pixels.shape[:-3], _SIDE, _SIDE, 3), "bilinear")
        return Preprocessing(_SIDE, self.mean, self.std).normalise(small)


def accuracies(changes: dict[str, Any], root: Path) -> np.ndarray:
    """[shots, episodes]. Every trial meets the same episodes, so differences are paired."""
    config = fsl_jax.load_config("fast:cifar_fs", _SMALLER | _SCORING | changes)
    workdir = root / hashlib.sha256(config.to_json(sort_keys=True).encode()).hexdigest()[:12]
    workdir.mkdir(parents=True, exist_ok=True)
    store = open_data("cifar_fs", None, fetch=True)
    base = store.split("train")
    pixels = _ScaledDown(config.data.image_size, config.data.mean, config.data.std)
    recipe = dataclasses.replace(make_recipe(config, base), preprocessing=pixels)
    state = run_steps(recipe, workdir, title=workdir.name)
    model = Model(recipe.network, state.variables, pixels, base.classes, origin={})
    scores = episode_accuracies(model, store.split("val").first(300), episode_protocol(config))
    return np.stack(list(scores.values()))


def main() -> None:
    overrides, arguments = take_overrides(sys.argv[1:])
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--workdir", type=Path, required=True)
    parser.add_argument("--only", nargs="+", choices=TRIALS, default=TRIALS, metavar="TRIAL")
    args = parser.parse_args(arguments)
    devices.keep_compiled()
    print("| Trial | 1-shot | 5-shot |\n|---|---|---|")
    scores = {}
    for name in args.only:
        scores[name] = accuracies(TRIALS[name] | overrides, args.workdir)
        print(row(name, scores[name]), flush=True)
    first, *others = scores
    for name in others:
        print(row(f"{name} − {first}", scores[name] - scores[first], sign="+"))


if __name__ == "__main__":
    main()
