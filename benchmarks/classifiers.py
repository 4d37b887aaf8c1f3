"""Compares centring, views and ensembles with the papers' protocol, on the same episodes.

    python -m benchmarks.classifiers runs/ier --split=val --ensemble=runs/rfs

Choose on `val`. Only then look at `test`.
"""

import argparse
import dataclasses

import fsl_jax
from fsl_jax.data.datasets import open_data
from fsl_jax.evaluation.classifiers import DEFAULT_CLASSIFIER
from fsl_jax.evaluation.encoder import Encoder, support_augment
from fsl_jax.evaluation.protocol import Protocol
from fsl_jax.evaluation.scoring import mean_and_interval, outcomes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("--split", default="val")
    parser.add_argument("--ensemble", help="a second model")
    parser.add_argument("--episodes", type=int, default=2000)
    parser.add_argument("--views", type=int, default=8)
    args = parser.parse_args()
    models = (fsl_jax.load_model(args.model),)
    split = open_data("cifar_fs", None).split(args.split)
    augment = dataclasses.replace(support_augment(models[0], 32), jitter=0.0)
    papers = Protocol(episodes=args.episodes, seed=0, support_copies=5, support_augment=augment)
    main_two = DEFAULT_CLASSIFIER, "cosine"
    trials = {
        "five copies": (Encoder(models), main_two),
        "five copies, centred": (Encoder(models, True), main_two),
        "2 views, centred": (Encoder(models, True, 2), main_two),
        f"{args.views} views, centred": (Encoder(models, True, args.views), main_two),
    }
    if args.ensemble:
        both = Encoder((*models, fsl_jax.load_model(args.ensemble)), True, 2)
        trials["2 views, centred, two models"] = both, main_two

    print("| Features | Classifier | 1-shot | Gain | 5-shot | Gain |\n" + "|---" * 6 + "|")
    baseline = {}
    for features, (encoder, names) in trials.items():
        copies = 5 * (encoder.views == 1)
        protocol = dataclasses.replace(papers, classifiers=names, support_copies=copies)
        rows: dict[str, list[str]] = {}
        for each in outcomes(encoder, split, protocol, centre=encoder.needs_support_mean):
            gain = mean_and_interval(
                each.accuracies - baseline.setdefault(each.shots, each.accuracies)
            )
            name = f"`{each.classifier}`"
            cells = f"{each.accuracies.mean():.2f}", "{:+.2f} ± {:.2f}".format(*gain)
            rows.setdefault(name, []).extend(cells)
        for name, cells in rows.items():
            print("", features, name, *cells, "", sep=" | ", flush=True)


if __name__ == "__main__":
    main()
