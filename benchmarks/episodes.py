"""Times each classifier on ready features, beside easyfsl on the same episodes.

    fsl-jax embed --model=runs/fast --data=cifar_fs --output=features.npz
    python -m benchmarks.episodes features.npz

A whole call of `evaluate` reads the file, draws the episodes and compiles. For the comparison, both
sides are handed the episodes and are warmed up, and give each query's class. easyfsl solves only
the first episodes, and its time is scaled to all of them.
"""

import argparse
import time
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

import jax
import numpy as np

import fsl_jax
from fsl_jax.evaluation.classifiers import CLASSIFIERS
from fsl_jax.evaluation.episodes import sample_tasks
from fsl_jax.evaluation.protocol import Protocol
from fsl_jax.evaluation.ready_features import read_features
from fsl_jax.evaluation.solver import Features, Solver, Tasks


def easyfsl_methods() -> dict:
    if not find_spec("easyfsl"):
        return {}
    from easyfsl import methods
    from torch.nn.functional import normalize

    class PublishedPTMAP(methods.PTMAP):
        """easyfsl leaves out the paper's centring and its scaling to unit length."""

        def compute_features(self, images):
            x = normalize(images.sign() * (normalize(images).abs() + 1e-6).sqrt())
            return normalize(x - x.mean(dim=0))

    return {
        "prototypes": methods.PrototypicalNetworks(feature_normalization=2),
        "cosine": methods.SimpleShot(feature_normalization=2),
        "laplacian_shot": methods.LaplacianShot(feature_normalization=2),
        "pt_map": PublishedPTMAP(fine_tuning_steps=20),
    }


def ours(name: str, values: np.ndarray, tasks: Tasks) -> np.ndarray:
    rows, placed = np.arange(len(values)), jax.device_put(values)
    solved = Solver(name).solve(Features(rows, placed[:, None], rows, placed), tasks)
    return np.stack(list(solved)).argmax(axis=2)


def theirs(method, values: np.ndarray, tasks: Tasks) -> np.ndarray:
    import torch

    features, answers = torch.from_numpy(values), []
    with torch.no_grad():
        for support, labels, query in zip(
            *(torch.tensor(x).long() for x in tasks[1:]), strict=True
        ):
            method.process_support_set(features[support], labels)
            answers.append(method(features[query]).argmax(dim=1))
    return torch.stack(answers).numpy()


def timed(work: Callable, *arguments, **options) -> tuple[float, object]:
    start = time.perf_counter()
    result = work(*arguments, **options)
    return time.perf_counter() - start, result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("features", type=Path)
    parser.add_argument("--shots", type=int, default=5)
    parser.add_argument("--episodes", type=int, default=10_000)
    parser.add_argument("--peer_episodes", type=int, default=1000, help="a tenth for PT-MAP")
    jitted = [name for name, each in CLASSIFIERS.items() if not each.on_host]
    parser.add_argument("--only", nargs="+", default=jitted)
    args = parser.parse_args()
    ready, peers = read_features(args.features), easyfsl_methods()
    protocol = Protocol(shots=(args.shots,), episodes=args.episodes)
    values, tasks = ready.values[ready.rows], sample_tasks(ready.split, protocol)[args.shots, True]
    truth = np.arange(protocol.ways).repeat(protocol.queries)
    print(
        "| Classifier | Whole call, s | Solving, s | easyfsl, s | Ratio | Its accuracy less ours |"
    )
    print("|---" * 6 + "|")
    for name in args.only:
        settings = {"shots": args.shots, "episodes": args.episodes, "classifier": name}
        whole, _ = timed(fsl_jax.evaluate, features=args.features, **settings)
        cells = [""] * 4
        if name in peers:
            first = tasks.take(slice(args.peer_episodes // (10 if name == "pt_map" else 1)))
            ours(name, values, tasks), theirs(peers[name], values, first.take(slice(20)))
            seconds, our_answers = timed(ours, name, values, tasks)
            peer_seconds, answers = timed(theirs, peers[name], values, first)
            peer_seconds *= args.episodes / len(answers)
            gain = 100 * (np.mean(answers == truth) - np.mean(our_answers[: len(answers)] == truth))
            cells = [f"{seconds:.2f}", f"{peer_seconds:.1f}", f"{peer_seconds / seconds:.1f}"]
            cells.append(f"{gain:+.2f}")
        print(f"| `{name}`", f"{whole:.1f}", *cells, sep=" | ", end=" |\n", flush=True)


if __name__ == "__main__":
    main()
