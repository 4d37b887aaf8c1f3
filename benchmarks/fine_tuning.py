"""What fine-tuning on half of a photo set's classes does to a model's accuracy on the others.

    python -m benchmarks.fine_tuning PHOTOS/birds --workdir=runs/tuning --model=hf:OWNER/NAME

Every second class in order of name is trained on, with `init`'s own defaults. IER trains on two of
each image's copies. Models are scored on the same episodes, without the support's copies.
"""

import argparse
import sys
from pathlib import Path

import numpy as np

import fsl_jax
from benchmarks.paired import episode_accuracies
from benchmarks.small_methods import row
from fsl_jax.cli.overrides import take_overrides
from fsl_jax.data.datasets import open_data
from fsl_jax.evaluation.protocol import Protocol

_METHODS = {"rfs": {}, "ier": {"sampling.copies": 2}}


def main() -> None:
    overrides, arguments = take_overrides(sys.argv[1:])
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("photos", type=Path)
    parser.add_argument("--workdir", type=Path, required=True)
    parser.add_argument("--model", default="hf:timm/resnet18.a1_in1k")
    parser.add_argument("--only", nargs="+", choices=_METHODS, default=_METHODS)
    args = parser.parse_args(arguments)
    data = args.workdir / "photos"
    for number, folder in enumerate(sorted(args.photos.glob("*/"))):
        if not (link := data / ("train", "test")[number % 2] / folder.name).exists():
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(folder.resolve())
    start = fsl_jax.load_model(args.model)
    split = open_data(data, None, size=start.preprocessing.image_size).split("test")

    def scores(model) -> np.ndarray:
        return np.stack(list(episode_accuracies(model, split, Protocol(episodes=2000)).values()))

    print("| Model | 1-shot | 5-shot |\n|---|---|---|")
    print(row(args.model, before := scores(start)), flush=True)
    for method in args.only:
        settings = {"init": args.model, "eval.episodes": 0} | _METHODS[method] | overrides
        fsl_jax.train(fsl_jax.load_config(f"{method}:{data}", settings), args.workdir / method)
        after = scores(fsl_jax.load_model(args.workdir / method))
        print(row(f"after `{method}`, paired", after - before, sign="+"), flush=True)


if __name__ == "__main__":
    main()
