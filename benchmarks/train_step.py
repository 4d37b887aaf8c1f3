"""Times our IER step on the CPU, augmentation included, beside plain float32 PyTorch.

    pip install torch
    python benchmarks/train_step.py [--config=ier:cifar_fs] [--steps=5]

Each side lives in its own process, so that peak memory is its own. They take turns step by step,
so that both meet the same load on the machine. Exits with status 1 if ours is under 1.5 times as
fast, or needs more than 12 GB.
"""

import argparse
import os
import resource
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import version
from multiprocessing import get_context

import numpy as np
from ml_collections import ConfigDict

import fsl_jax

CLASSES = 64
Step = Callable[[], float]


def images_per_class(config: ConfigDict) -> int:
    return config.data.images_per_class or 600


def ours(config: ConfigDict) -> tuple[Step, int]:
    import jax

    from fsl_jax.data.loader import batches
    from fsl_jax.data.store import Split
    from fsl_jax.training.recipe import make_recipe
    from fsl_jax.training.state import initial_state
    from fsl_jax.training.step import make_step

    counts = np.full(CLASSES, images_per_class(config))
    images = np.random.default_rng(0).integers(0, 256, (counts.sum(), 32, 32, 3), np.uint8)
    split = Split("train", images, tuple(map(str, range(CLASSES))), counts)
    recipe = make_recipe(config, split)
    state, train_step = initial_state(recipe), make_step(recipe)
    loader = batches(
        split,
        batch_size=config.batch_size,
        negatives=config.invariance.negatives,
        steps=recipe.last_step,
        seed=0,
    )

    def step() -> float:
        nonlocal state
        state, metrics = jax.block_until_ready(train_step(state, loader[int(state.step)]))
        return float(metrics["loss"])

    return step, sum(leaf.size for leaf in jax.tree.leaves(state.params))


def pytorch(config: ConfigDict) -> tuple[Step, int]:
    import torch_ier

    return torch_ier.make_step(
        config.model.widths,
        batch=config.batch_size,
        copies=16,
        classes=CLASSES,
        rows=CLASSES * images_per_class(config),
        negatives=config.invariance.negatives,
    )


_step: Step  # This process's side.


def build(side: Callable[[ConfigDict], tuple[Step, int]], spec: str) -> int:
    global _step
    _step, parameters = side(fsl_jax.load_config(spec))
    return parameters


def time_step() -> float:
    start = time.perf_counter()
    assert np.isfinite(_step())
    return time.perf_counter() - start


def peak_gb() -> float:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "--config", default="ier:cifar_fs", choices=("ier:cifar_fs", "ier:cifar_fs,small")
    )
    parser.add_argument("--steps", type=int, default=5, help="timed steps, after one to warm up")
    args = parser.parse_args()
    os.environ["JAX_PLATFORMS"] = "cpu"
    images = fsl_jax.load_config(args.config).batch_size * 16

    sides = {f"fsl_jax (JAX {version('jax')})": ours, f"PyTorch {version('torch')}": pytorch}
    workers = {name: ProcessPoolExecutor(1, get_context("spawn")) for name in sides}
    (parameters,) = {workers[n].submit(build, s, args.config).result() for n, s in sides.items()}
    seconds = {name: [] for name in sides}
    for _ in range(1 + args.steps):
        for name, worker in workers.items():
            seconds[name].append(worker.submit(time_step).result())

    print(f"{args.config}: {parameters:,} parameters on both sides, {images} images a step")
    speeds, peaks = [], []
    for name, (first, *timed) in seconds.items():
        speeds.append(images / statistics.median(timed))
        peaks.append(workers[name].submit(peak_gb).result())
        workers[name].shutdown()
        print(
            f"{name:24} {speeds[-1]:6.1f} images/s ({images / max(timed):.1f} to "
            f"{images / min(timed):.1f}), peak {peaks[-1]:.1f} GB, first step {first:.0f} s"
        )
    print(f"ratio {speeds[0] / speeds[1]:.2f}")
    return int(speeds[0] < 1.5 * speeds[1] or peaks[0] > 12)


if __name__ == "__main__":
    sys.exit(main())
