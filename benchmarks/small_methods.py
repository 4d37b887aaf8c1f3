"""Compares the methods on CIFAR-FS at the `small` scale, with paired intervals. Takes hours.

    python -m benchmarks.small_methods methods --workdir=runs/small   # on the test classes
    python -m benchmarks.small_methods trials --workdir=runs/small    # on the validation classes

The trials choose the settings of `ier_osd`. Finished runs are reused, and others resume.
"""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import fsl_jax
from benchmarks.paired import episode_accuracies
from fsl_jax.data.datasets import open_data
from fsl_jax.evaluation.protocol import episode_protocol
from fsl_jax.evaluation.scoring import mean_and_interval
from fsl_jax.methods.views.sets import VIEW_SETS


def trained(workdir: Path, method: str, overrides: dict) -> Path:
    config = fsl_jax.load_config(f"{method}:cifar_fs,small", overrides | {"eval.episodes": 0})
    fsl_jax.train(config, workdir)
    return workdir


def minutes(workdir: Path) -> float:
    """The time of a run's steps and its teachers', at the upper quartile of their speed.

    That leaves out compiling, and periods in which the processor was shared.
    """
    config = json.loads((workdir / "config.json").read_text())
    total = minutes(Path(config["teacher"]["path"])) if config["teacher"]["path"] else 0.0
    for path in workdir.rglob("metrics.jsonl"):
        lines = [json.loads(line) for line in path.read_text().splitlines()]
        images = lines[-1]["step"] * config["batch_size"] * VIEW_SETS[config["views"]].copies
        total += images / np.quantile([line["images_per_second"] for line in lines], 0.75) / 60
    return total


def methods(root: Path) -> Iterator[tuple[str, Path]]:
    for name, method, overrides in (
        ("rfs", "rfs", {}),
        ("rfs_distill", "rfs_distill", {"teacher.path": root / "rfs"}),
        ("osd_no_cutmix", "osd", {"cutmix.share": 0}),
        ("osd", "osd", {}),
        ("ier", "ier", {}),
        ("ier_distill", "ier_distill", {"teacher.path": root / "ier"}),
        ("ier_osd", "ier_osd", {}),
    ):
        yield name, trained(root / name, method, overrides)


def trials(root: Path) -> Iterator[tuple[str, Path]]:
    """Trains on four copies, not 16, in a quarter of the time. The test classes are not scored."""
    for name, schedule, share in (
        ("steps", "steps", 0),
        ("cosine", "cosine", 0),
        ("cutmix", "steps", 0.5),
    ):
        overrides = {"views": "m4", "optimizer.schedule": schedule, "cutmix.share": share}
        for weights in ("teacher", "student"):
            overrides["teacher.scored"] = weights == "teacher"
            yield f"{name}, {weights}", trained(root / name, "ier_osd", overrides)


# The models, the split that scores them, and the differences that matter.
STUDIES = {
    "methods": (
        methods,
        "test",
        [
            ("rfs_distill", "rfs"),
            ("osd_no_cutmix", "rfs"),
            ("osd_no_cutmix", "rfs_distill"),
            ("osd", "osd_no_cutmix"),
            ("ier", "rfs"),
            ("ier_distill", "ier"),
            ("ier_osd", "ier"),
            ("ier_osd", "ier_distill"),
        ],
    ),
    "trials": (
        trials,
        "val",
        [
            ("steps, student", "steps, teacher"),
            ("cosine, teacher", "steps, teacher"),
            ("cutmix, teacher", "steps, teacher"),
        ],
    ),
}


def row(label: str, accuracies: np.ndarray, sign: str = "") -> str:
    cells = (f"{mean:{sign}.2f} ± {half:.2f}" for mean, half in map(mean_and_interval, accuracies))
    return f"| {label} | {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("study", choices=STUDIES)
    parser.add_argument("--workdir", type=Path, required=True)
    args = parser.parse_args()
    models, split_name, pairs = STUDIES[args.study]
    protocol = episode_protocol(fsl_jax.load_config("ier:cifar_fs,small"))
    split = open_data("cifar_fs", None, fetch=True).split(split_name)

    print(f"| On {split_name} classes | 1-shot | 5-shot | Minutes |\n|---|---|---|---|")
    scores = {}  # [shots, episodes]. All models meet the same episodes, so differences are paired.
    for name, workdir in models(args.workdir):
        model = fsl_jax.load_model(workdir)
        scores[name] = np.stack(list(episode_accuracies(model, split, protocol).values()))
        print(f"{row(name, scores[name])} {minutes(workdir):.0f} |", flush=True)
    for one, other in pairs:
        print(f"{row(f'{one} − {other}', scores[one] - scores[other], sign='+')} |")


if __name__ == "__main__":
    main()
