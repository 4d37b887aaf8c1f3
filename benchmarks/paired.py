"""One model's accuracy less another's, on the same episodes of the test classes.

python -m benchmarks.paired runs/ier_osd runs/ier_distill --output=difference.json
"""

import argparse
from pathlib import Path

import fsl_jax
from fsl_jax import files
from fsl_jax.apps.train.scores import episode_protocol
from fsl_jax.data.datasets import open_data
from fsl_jax.evaluation.scoring import episode_accuracies, mean_and_interval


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
