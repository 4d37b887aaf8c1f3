"""Times each classifier on ready features, beside easyfsl on the same episodes.

    fsl-jax embed --model=runs/fast --data=cifar_fs --output=features.npz
    python -m benchmarks.episodes features.npz

Our time is a whole call of `evaluate`, with drawing the episodes and compiling. easyfsl is handed
the first of those episodes, and its time is scaled to all of them.
"""

import argparse
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path

import numpy as np

import fsl_jax
from fsl_jax.evaluation.classifiers import CLASSIFIERS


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


def time_peer(method, features: np.ndarray, answers, task: str, count: int) -> tuple[float, float]:
    """Its seconds for an episode, and its accuracy."""
    import torch

    values, support, query = (
        torch.from_numpy(x)
        for x in (features, answers[f"{task}/support"], answers[f"{task}/query"])
    )
    classes, truth = answers[f"{task}/support_labels"], answers[f"{task}/query_labels"]
    start, right = time.perf_counter(), []
    with torch.no_grad():
        for n in range(count):
            names, labels = np.unique(classes[n], return_inverse=True)
            method.process_support_set(values[support[n]], torch.from_numpy(labels))
            right.append(names[method(values[query[n]]).argmax(dim=1).numpy()] == truth[n])
    return (time.perf_counter() - start) / count, 100 * float(np.mean(right))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("features", type=Path)
    parser.add_argument("--shots", type=int, default=5)
    parser.add_argument("--episodes", type=int, default=10_000)
    parser.add_argument("--peer_episodes", type=int, default=300)
    jitted = [name for name, each in CLASSIFIERS.items() if not each.on_host]
    parser.add_argument("--only", nargs="+", default=jitted)
    args = parser.parse_args()
    features, peers, task = (
        np.load(args.features)["features"],
        easyfsl_methods(),
        f"{args.shots}shot",
    )
    print("| Classifier | Accuracy | Unbalanced | Seconds | easyfsl's | Its gain |")
    print("|---" * 6 + "|")
    for name in args.only:
        with tempfile.TemporaryDirectory() as scratch:
            settings = {"shots": args.shots, "episodes": args.episodes, "classifier": name}
            start, path = time.perf_counter(), f"{scratch}/answers.npz"
            results = fsl_jax.evaluate(features=args.features, answers=path, **settings)
            rows = results["scores"] or results["transductive"]
            # A transductive classifier has solved each episode twice, with two kinds of queries.
            seconds, answers = (time.perf_counter() - start) / len(rows), dict(np.load(path))
        balanced, unbalanced, *_ = *(f"{row['accuracy']:.2f}" for row in rows), ""
        cells = [balanced, unbalanced, f"{seconds:.1f}", "", ""]
        if name in peers:
            each, accuracy = time_peer(peers[name], features, answers, task, args.peer_episodes)
            ours = answers[f"{task}/{name}/accuracy"][: args.peer_episodes].mean()
            cells[3:] = f"{each * args.episodes:.1f}", f"{accuracy - ours:+.2f}"
        print(f"| `{name}`", *cells, sep=" | ", end=" |\n", flush=True)


if __name__ == "__main__":
    main()
