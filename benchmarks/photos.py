"""Measures `classify` on any photo sets: accuracy, calibration, strangers and suggestions.

    python -m benchmarks.photos PHOTOS --preset=default
    python -m benchmarks.photos PHOTOS --model=hf:timm/resnet18.a1_in1k --only accuracy

PHOTOS holds a folder for each set, with a folder for each class. A task has all classes of a set,
and the photos outside its support are its queries. Features come from `classify`'s cache.
"""

import argparse
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sklearn.metrics import roc_auc_score

from fsl_jax import devices
from fsl_jax.apps.classify.learner import Answers, Learner, learn
from fsl_jax.apps.classify.names import embed_names
from fsl_jax.apps.classify.presets import choose_preset
from fsl_jax.apps.classify.reading import Embedder
from fsl_jax.apps.classify.suggestions import suggest
from fsl_jax.data.labels import list_labelled
from fsl_jax.evaluation.encoder import Encoder, load_models

_UNEVEN = 1, 2, 3, 5, 12
_ROUNDS = 4  # Each round of suggestions adds as many labels as there are classes.


class PhotoSet(NamedTuple):
    name: str
    classes: list[str]
    features: np.ndarray
    labels: np.ndarray
    names: np.ndarray | None


class Bench(NamedTuple):
    encoder: Encoder
    classifier: str
    sets: list[PhotoSet]
    draws: int

    def places(self, photos: PhotoSet) -> Iterator[np.ndarray]:
        """For each draw, every photo's place in a random order of its class."""
        rng = np.random.default_rng(0)
        for _ in range(self.draws):
            places = np.empty_like(photos.labels)
            for label, count in enumerate(np.bincount(photos.labels)):
                places[photos.labels == label] = rng.permutation(count)
            yield places

    def fit(self, photos: PhotoSet, support: np.ndarray) -> Learner:
        present, labels = np.unique(photos.labels[support], return_inverse=True)
        names = None if photos.names is None else photos.names[present]
        return learn(self.encoder, self.classifier, photos.features[support], labels, names)

    def accuracy_and_confidence(self, photos: PhotoSet, shots: int | tuple[int, ...]) -> np.ndarray:
        figures, counts = [], np.resize(shots, len(photos.classes))
        for draw, places in enumerate(self.places(photos)):
            support, query = places < np.roll(counts, draw)[photos.labels], places >= counts.max()
            answers = self.fit(photos, support)(photos.features[query])
            figures.append(
                [_right(answers, photos.labels[query]), answers.probabilities.max(1).mean()]
            )
        return 100 * np.mean(figures, axis=0)

    def row(self, title: str, measure: Callable[[PhotoSet], object], digits: int = 1) -> np.ndarray:
        figures = np.array([measure(each) for each in self.sets]).reshape(len(self.sets), -1)
        cells = (
            " / ".join(f"{x:.{digits}f}" for x in each) for each in (*figures, figures.mean(0))
        )
        print(f"| {title}", *cells, sep=" | ", end=" |\n", flush=True)
        return figures.mean(axis=0)


def _right(answers: Answers, labels: np.ndarray) -> float:
    return float(np.mean(answers.probabilities.argmax(axis=1) == labels))


def accuracy(bench: Bench) -> None:
    both = {
        x.name: np.array([bench.accuracy_and_confidence(x, n) for n in (1, 5)]) for x in bench.sets
    }
    bench.row("accuracy, 1 / 5 shots", lambda x: both[x.name][:, 0])
    bench.row("mean probability less accuracy", lambda x: np.diff(both[x.name]))


def uneven(bench: Bench) -> None:
    for name in "lda", "ridge", "cosine", "prototypes", "nearest_neighbour", "logistic_regression":
        measure = bench._replace(classifier=name).accuracy_and_confidence
        bench.row(f"`{name}`, shots {_UNEVEN}", lambda x, measure=measure: measure(x, _UNEVEN)[0])


def names(bench: Bench) -> None:
    if bench.sets[0].names is None:
        return
    numbered = [f"class_{n:02}" for n in range(max(len(x.classes) for x in bench.sets))]
    meaningless = embed_names(bench.encoder, numbered, cache=True)
    changes = {
        "without names": lambda x: None,
        "named `class_07` and so on": lambda x: meaningless[: len(x)],
        "every name on the wrong class": lambda x: np.roll(x, len(x) // 2, axis=0),
        "two names swapped": lambda x: x[[-1, *range(1, len(x) - 1), 0]],
    }
    for title, change in changes.items():
        changed = bench._replace(sets=[x._replace(names=change(x.names)) for x in bench.sets])
        changed.row(title, lambda x: [bench.accuracy_and_confidence(x, n)[0] for n in (1, 5)])


def strangers(bench: Bench) -> None:
    """Each draw has five shots, and withholds one class."""

    def measure(photos: PhotoSet) -> np.ndarray:
        others = np.concatenate([x.features for x in bench.sets if x is not photos])
        figures = []
        for draw, places in enumerate(bench.places(photos)):
            withheld = photos.labels == draw % len(photos.classes)
            learner = bench.fit(photos, (places < 5) & ~withheld)
            novelty, far = learner.novelty(photos.features), learner(others)
            own = novelty[(places >= 5) & ~withheld]
            aurocs = [
                roc_auc_score([0] * len(own) + [1] * len(each), np.r_[own, each])
                for each in (novelty[withheld], far.novelty)
            ]
            sure = np.mean(far.probabilities.max(axis=1) > 0.8)
            figures.append([*aurocs, 100 * sure, 100 * np.mean(own > 0.95)])
        return np.mean(figures, axis=0)

    found = {x.name: measure(x) for x in bench.sets}
    bench.row("AUROC, a withheld class / other sets", lambda x: found[x.name][:2], digits=3)
    bench.row("% of other sets' photos over 0.8", lambda x: found[x.name][2])
    bench.row("% of own photos lost at `--reject=0.05`", lambda x: found[x.name][3])


def suggestions(bench: Bench) -> None:
    """From one shot. The last 30% of each class are only scored, and never suggested."""

    def measure(photos: PhotoSet) -> np.ndarray:
        figures, labels = [], photos.labels
        for places in bench.places(photos):
            scored = places >= 0.7 * np.bincount(labels)[labels]
            curve, support = [], places < 1
            for _ in range(_ROUNDS + 1):
                learner, pool = bench.fit(photos, support), np.flatnonzero(~support & ~scored)
                probabilities = learner(photos.features).probabilities
                curve.append(np.mean((probabilities.argmax(axis=1) == labels)[scored]))
                chosen = suggest(
                    learner.features,
                    learner.labels,
                    photos.features[pool],
                    probabilities[pool],
                    len(photos.classes),
                )
                support[pool[chosen]] = True
            at_random = bench.fit(photos, places < 5)(photos.features).probabilities.argmax(axis=1)
            figures.append([*curve, np.mean((at_random == labels)[scored])])
        return 100 * np.mean(figures, axis=0)

    *curve, goal = bench.row("with 1 to 5 suggested labels a class; five random ones", measure)
    needed = np.interp(goal, np.maximum.accumulate(curve), range(1, _ROUNDS + 2), right=np.nan)
    print(f"\nThe accuracy of five random shots takes {needed / 5:.2f} times as many labels.")


MEASURES = {each.__name__: each for each in (accuracy, names, uneven, strangers, suggestions)}


def read_set(folder: Path, encoder: Encoder) -> PhotoSet:
    pictures = list_labelled(folder)
    classes, labels = np.unique([each.label for each in pictures], return_inverse=True)
    features = Embedder(encoder, cache=True).all(pictures)
    vectors = embed_names(encoder, classes.tolist(), cache=True)
    return PhotoSet(folder.name, classes.tolist(), features, labels, vectors)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("photos", type=Path)
    parser.add_argument("--model", action="append")
    parser.add_argument("--preset")
    parser.add_argument("--views", type=int)
    parser.add_argument("--classifier", default="lda")
    parser.add_argument("--draws", type=int, default=30)
    parser.add_argument("--only", nargs="+", choices=MEASURES, default=MEASURES)
    args = parser.parse_args()
    devices.keep_compiled()
    models, views = choose_preset(args.model, args.preset)
    encoder = Encoder(load_models(models), centre=True, views=args.views or views, photos=True)
    sets = [read_set(folder, encoder) for folder in sorted(args.photos.glob("*/"))]
    print("|", *(each.name for each in sets), "Mean |", sep=" | ")
    print("|---" * (len(sets) + 2) + "|")
    for name in args.only:
        MEASURES[name](Bench(encoder, args.classifier, sets, args.draws))


if __name__ == "__main__":
    main()
