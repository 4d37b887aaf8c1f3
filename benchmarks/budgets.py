"""Accuracy against the FLOPs of training, for finished runs on CIFAR-FS and for the papers.

python -m benchmarks.budgets runs/fast runs/fast_short --plot=docs/budgets.png
"""

import argparse
import json
from pathlib import Path

from matplotlib.figure import Figure
from ml_collections import ConfigDict

from benchmarks.flops import training_flops
from benchmarks.published import published
from fsl_jax.apps.report.charts import colour
from fsl_jax.apps.reproduce.tables import with_interval
from fsl_jax.training.workdir import read_record

# Each paper's config, and its PFLOP without any teacher's passes.
PAPERS = {
    "RFS": ("rfs", 10.9),
    "OSD": ("osd", 24),
    "RFS-distill": ("rfs_distill", 33),
    "IER": ("ier", 125),
}


def plot(ours: list[tuple[float, ...]], path: Path) -> None:
    figure = Figure((8, 3.2), layout="constrained")
    for column, (axes, shots) in enumerate(zip(figure.subplots(1, 2), (1, 5), strict=True), 1):
        points = [(each[0], each[column]) for each in sorted(ours)]
        axes.plot(*zip(*points, strict=True), "o-", color=colour(0), label="fast")
        theirs = [
            (pflop, published(method, "cifar_fs")[f"{shots}-shot"][0])
            for method, pflop in PAPERS.values()
        ]
        axes.plot(*zip(*theirs, strict=True), "s", color=colour(1), label="as published")
        for name, point in zip(PAPERS, theirs, strict=True):
            offset = (-8, 6) if name == "OSD" else (5, -9)  # OSD lies close to RFS-distill.
            axes.annotate(name, point, offset, textcoords="offset points", fontsize=8)
        axes.set(xscale="log", xlabel="PFLOP of training", ylabel=f"{shots}-shot accuracy, %")
        axes.xaxis.set_major_formatter("{x:g}")
        axes.margins(0.12)
        axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower right")
    figure.savefig(path, dpi=130)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("workdirs", type=Path, nargs="+")
    parser.add_argument("--plot", type=Path)
    args, ours = parser.parse_args(), []
    print("| Run | PFLOP | 1-shot | 5-shot |\n|---|---|---|---|")
    for workdir in args.workdirs:
        record = read_record(workdir)
        if args.plot and record["data"]["name"] != "cifar_fs":
            parser.error(f"the plot is of cifar_fs, but {workdir} trained on other data.")
        if (workdir / "stages").exists():
            parser.error(f"{workdir} has several stages. Count its FLOPs with benchmarks.flops.")
        record["model"]["widths"] = tuple(record["model"]["widths"])  # JSON gives a list.
        pflop = training_flops(ConfigDict(record)) / 1e15
        scores = json.loads((workdir / "results.json").read_text())["scores"]
        cells = (with_interval(each["accuracy"], each["ci95"]) for each in scores)
        print(f"| {workdir.name}", f"{pflop:.2f}", *cells, sep=" | ", end=" |\n")
        ours.append((pflop, *(each["accuracy"] for each in scores)))
    if args.plot:
        plot(ours, args.plot)


if __name__ == "__main__":
    main()
