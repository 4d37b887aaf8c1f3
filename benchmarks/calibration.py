"""How well `classify`'s probabilities match its accuracy, on CIFAR-FS's real images.

    python -m benchmarks.calibration hf:timm/resnet18.a1_in1k runs/ier --split=val

The error is the expected calibration error of the top label, in 15 bins, in percent.
"""

import argparse

import numpy as np
from scipy.special import softmax

from fsl_jax import FewShotClassifier
from fsl_jax.data.datasets import open_data
from fsl_jax.evaluation.calibration import calibrate
from fsl_jax.evaluation.classifiers import DEFAULT_CLASSIFIER

_IMAGES, _QUERIES = 30, 10  # Both are numbers for each class.
_TASKS = {  # The shots of each class.
    "2-way 1-shot": (1,) * 2,
    "5-way 1-shot": (1,) * 5,
    "5-way 5-shot": (5,) * 5,
    "15-way 5-shot": (5,) * 15,
    "1, 2, 3, 5 and 20 shots": (1, 2, 3, 5, 20),
}


def error(logits: np.ndarray, truth: np.ndarray) -> float:
    probabilities = softmax(logits, axis=1)
    confidence, right = probabilities.max(axis=1), probabilities.argmax(axis=1) == truth
    gaps = np.bincount((15 * confidence).astype(int).clip(max=14), confidence - right)
    return 100 * np.abs(gaps).sum() / len(truth)


def measure(fitted: FewShotClassifier, name: str, shots: tuple[int, ...]) -> list[float]:
    """The accuracy, and the error before and after calibration, over 200 tasks of its images."""
    features = fitted.learner_.features.reshape(len(fitted.classes_), _IMAGES, -1)
    solver, margins = fitted.learner_.solver._replace(name=name), [fitted.encoder_.models[0].margin]
    rng, ways, raw, calibrated = np.random.default_rng(0), len(shots), [], []
    labels, truth = np.arange(ways).repeat(shots), np.tile(np.arange(ways).repeat(_QUERIES), 200)
    for _ in range(200):
        task = np.stack([rng.permutation(images) for images in rng.permutation(features)[:ways]])
        support = np.concatenate(
            [images[:count] for images, count in zip(task, shots, strict=True)]
        )
        query = np.concatenate(task[:, -_QUERIES:])
        raw.append(logits := solver.logits(support, labels, query, ways=ways))
        calibrated.append(calibrate(solver, support, labels, margins).scale * logits)
    accuracy = 100 * np.mean(np.concatenate(raw).argmax(axis=1) == truth)
    return [accuracy, *(error(np.concatenate(each), truth) for each in (raw, calibrated))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="+")
    parser.add_argument("--split", default="val")
    parser.add_argument("--classifiers", nargs="+", default=["lda", DEFAULT_CLASSIFIER])
    args = parser.parse_args()
    split = open_data("cifar_fs", None).split(args.split).first(_IMAGES)
    print("| Model | Classifier | Task | Accuracy | Error, raw | Calibrated |")
    print("|---" * 6 + "|")
    for model in args.models:
        fitted = FewShotClassifier(model).fit(list(split.images[:]), split.labels)
        for name in args.classifiers:
            for task, shots in _TASKS.items():
                figures = measure(fitted, name, shots)
                cells = (f"{figure:.1f}" for figure in figures)
                print("", model, name, task, *cells, "", sep=" | ", flush=True)


if __name__ == "__main__":
    main()
