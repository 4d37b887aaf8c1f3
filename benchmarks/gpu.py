"""All that needs a GPU, in order of worth: the oracle, speed beside PyTorch, the CIFAR tables.

    python -m benchmarks.gpu --workdir=runs/gpu --source=cifar-100-binary.tar.gz

It stops after 8½ minutes. Exit status 3 means "run it again"; 0, all is done; 1, a task failed. The
figures are in WORKDIR/results.json. `--rehearse` runs it all tiny, on a CPU.
"""

import argparse
import functools
import itertools
import json
import os
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

import fsl_jax
from benchmarks.pieces import Task, run_piece
from benchmarks.published import published
from fsl_jax.data.datasets import open_data
from fsl_jax.errors import InputError, choose
from fsl_jax.methods.views.sets import view_set

_DATA = "cifar_fs", "fc100"
_DINOV2 = "hf:facebook/dinov2-small"
_ORACLE = Path(__file__).parents[1] / "tests" / "test_oracle.py"
# The paper's run whose accuracy each run of `fast` is to reach.
_FAST_TARGETS = {
    "cifar_fs": ("rfs", "cifar_fs"),
    "cifar_fs,long": ("rfs_distill", "cifar_fs"),
    "fc100": ("rfs", "fc100"),
}
_TINY = (
    "--config.model.widths=4,8,8,16",
    "--config.batch_size=4",
    "--config.data.images_per_class=1",
)


def tasks(root: Path, *, rehearse: bool, dinov2: str = _DINOV2) -> Iterator[Task]:
    python, episodes = (sys.executable, "-m"), 10 if rehearse else 10_000

    def speed(name: str, *arguments: str, minutes: float = 4) -> Task:
        output = root / "speed" / f"{name}.json"
        command = *python, "benchmarks.speed", *arguments, f"--output={output}"
        if rehearse and arguments[0] == "evaluation":
            command += "--episodes=4", "--many=8", "--timed=1", "--rounds=1"
        elif rehearse:
            command += *_TINY, "--rounds=1", *(["--steps=1"] if arguments[0] == "step" else [])
        return Task(name, command, functools.partial(_json, output), minutes)

    def train(method: str, data: str, *flags: str) -> Task:
        workdir = root / f"{method}_{data}".replace(",", "_")
        command = *python, "fsl_jax", "train", f"--config={method}:{data}", f"--workdir={workdir}"
        command += f"--config.eval.episodes={episodes}", *flags
        if rehearse:
            command += *_TINY, "--config.max_steps=3", "--config.eval.every=0"
        return Task(workdir.name, command, functools.partial(_scores, workdir, method, data))

    def distillations(data: str) -> Iterator[Task]:
        yield (online := train("ier_osd", data))
        yield (staged := train("ier_distill", data, f"--config.teacher.path={root}/ier_{data}"))
        output = root / f"paired_{data}.json"
        command = *python, "benchmarks.paired", f"{root / online.name}", f"{root / staged.name}"
        command += f"--episodes={episodes}", f"--output={output}"
        yield Task(f"ier_osd_less_ier_distill_{data}", command, functools.partial(_json, output), 2)

    yield Task("oracle", (*python, "pytest", "-q", str(_ORACLE)), minutes=4)
    yield speed("step_ier", "step", "--config=ier:cifar_fs")
    yield train("fast", "cifar_fs")
    yield train("fast", "cifar_fs,long")
    yield train("ier", "cifar_fs")
    yield speed("evaluation", "evaluation", f"--model={root}/ier_cifar_fs", minutes=2)
    output, counts = root / "speed" / "embedding.json", ("20",) if rehearse else ("20", "2000")
    command = *python, "benchmarks.embedding", f"--model={dinov2}", f"--output={output}"
    command += "--rounds=1", "--counts", *counts
    yield Task("embedding", command, functools.partial(_json, output), minutes=4)
    yield train("osd", "cifar_fs")
    yield train("rfs", "cifar_fs")
    yield from distillations("cifar_fs")
    for method in "fast", "ier", "osd", "rfs":
        yield train(method, "fc100")
    yield from distillations("fc100")
    yield speed("epoch_ier", "epoch", "--config=ier:cifar_fs", minutes=7)
    for method in "ier_distill", "osd":
        yield speed(f"step_{method}", "step", f"--config={method}:cifar_fs")
    for method, batch in ("ier", 32), ("ier_distill", 32), ("osd", 64):  # Three sides must fit.
        flags = f"--config={method}:mini_imagenet", "--size=84", f"--config.batch_size={batch}"
        yield speed(f"step_{method}_84", "step", *flags, minutes=6)


def _json(path: Path) -> dict[str, Any]:
    return json.loads(path.read_text())


def _targets(method: str, data: str) -> dict[str, tuple[float, float]]:
    """By measure, the figure that a run should reach, and the interval that it is allowed."""
    if method != "fast":
        return published(method, data)
    return {measure: (x, 0) for measure, (x, _) in published(*_FAST_TARGETS[data]).items()}


def _scores(workdir: Path, method: str, data: str) -> dict[str, Any]:
    """A run's scores beside its paper's, and its speed."""
    targets = _targets(method, data)
    results, config = _json(workdir / "results.json"), _json(workdir / "config.json")
    for score in results["scores"]:
        if figures := targets.get(f"{score['shots']}-shot"):
            paper, ci95 = figures
            score.update(paper=paper, paper_ci95=ci95, reached=score["accuracy"] >= paper - ci95)
    lines = [json.loads(line) for line in (workdir / "metrics.jsonl").read_text().splitlines()]
    images = config["batch_size"] * view_set(ConfigDict(config)).copies
    stretches = [
        (line["step"] - before["step"], line["images_per_second"])
        for before, line in itertools.pairwise([{"step": 0}, *lines])
    ]
    return {
        "scores": results["scores"],
        "data": results["data"],
        "steps": lines[-1]["step"],
        "seconds_of_steps": round(sum(steps * images / speed for steps, speed in stretches), 1),
        "images_per_second": statistics.median(line["images_per_second"] for line in lines),
        "data_wait": statistics.mean(line["data_wait"] for line in lines),
    } | {key: config[key] for key in ("devices", "versions")}


def _check_gpu() -> None:
    # In a process of its own: JAX would keep most of the GPU's memory for this one.
    code = "import jax, sys; sys.exit(jax.default_backend() != 'gpu')"
    if subprocess.run([sys.executable, "-c", code], capture_output=True).returncode:
        raise InputError("JAX sees no GPU. Install the `cuda` extra, or add --rehearse.")


def main() -> int:
    start = time.monotonic()
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0], allow_abbrev=False)
    parser.add_argument("--workdir", type=Path, required=True)
    parser.add_argument("--source", help="CIFAR-100, if cifar_fs and fc100 are not prepared yet")
    parser.add_argument("--dinov2", default=_DINOV2, help="its folder, if there is no network")
    parser.add_argument("--minutes", type=float, default=8.5, help="to work for")
    parser.add_argument("--only", nargs="+", metavar="TASK", help="these tasks, in this order")
    parser.add_argument("--list", action="store_true", help="print the tasks, and run none")
    parser.add_argument("--rehearse", action="store_true", help="in WORKDIR/rehearsal")
    args = parser.parse_args()
    root = args.workdir.resolve() / ("rehearsal" if args.rehearse else "")
    known = {task.name: task for task in tasks(root, rehearse=args.rehearse, dinov2=args.dinov2)}
    chosen = [choose("task", name, known) for name in args.only or known]
    if args.list:
        print("\n".join(f"{task.name}: {' '.join(task.command[2:])}" for task in chosen))
        return 0
    if args.rehearse:
        os.environ.update(JAX_PLATFORMS="cpu", CUDA_VISIBLE_DEVICES="")
    else:
        _check_gpu()
    for data in _DATA:  # Training would download what is missing.
        try:
            open_data(data, None)
        except InputError:
            if not args.source:
                raise InputError(f"{data} is not prepared. Give CIFAR-100 as --source.") from None
            fsl_jax.prepare(data, args.source)
    # A resumed run then compiles nothing again.
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(root / "compiled"))
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # So that the running task ends too.
    minutes = args.minutes - (time.monotonic() - start) / 60
    return run_piece(chosen, root / "logs", root / "results.json", minutes)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except InputError as error:
        print(error, file=sys.stderr)
        sys.exit(2)
