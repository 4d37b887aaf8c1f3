"""Measures the difference between two models' accuracies, on the same test episodes.

python -m benchmarks.paired runs/ier_osd runs/ier_distill --output=difference.json
"""

import argparse
from pathlib import Path

import numpy as np

import fsl_jax
from fsl_jax import files
from fsl_jax.data.datasets import open_data
from fsl_jax.evaluation.encoder import Encoder
from fsl_jax.evaluation.protocol import episode_protocol
from fsl_jax.evaluation.scoring import mean_and_interval, outcomes


def episode_accuracies(model, split, protocol) -> dict[int, np.ndarray]:
    """Each episode's accuracy with the protocol's one classifier, by the number of shots."""
    return {each.shots: each.accuracies for each in outcomes(Encoder((model,)), split, protocol)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs=2)
    parser.add_argument("--episodes", type=int, default=10_000)
    parser.add_argument("--output", type=Path, required=True)
    args = parser.parse_args()
    models = [fsl_jax.load_model(path) for path in args.models]
    data = models[0].origin["data"]["name"]
    protocol = episode_protocol(
        fsl_jax.load_config(f"ier:{data}", {"eval.episodes": args.episodes})
    )
    split = open_data(data, None).split("test")
    one, other = (episode_accuracies(model, split, protocol) for model in models)
    differences = {f"{shots}-shot": mean_and_interval(one[shots] - other[shots]) for shots in one}
    files.write_json(args.output, {"difference_and_ci95": differences})


if __name__ == "__main__":
    main()
