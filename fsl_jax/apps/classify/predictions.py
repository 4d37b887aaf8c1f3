"""The answers for a folder of photos: as a CSV file, and against the user's true labels."""

import collections
import csv
import itertools
import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fsl_jax import outputs
from fsl_jax.data.formats.label_csv import as_text

_RANKS = 3  # A row names the likeliest class and two runners-up.


class Predictions(NamedTuple):
    """All but the first two fields have a row for each of the `paths`."""

    classes: list[str]
    errors: dict[str, str | None]  # For every file in order, None or why it could not be read.
    paths: list[str]  # The files that could be read.
    features: np.ndarray
    probabilities: np.ndarray
    novelty: np.ndarray
    labels: list[str | None]  # A stranger that is rejected has None.
    given: np.ndarray  # Whether the support labels this very file.
    learnt: np.ndarray  # Whether the classifier has learnt from this image, or from a copy.


def write_table(path: Path, predictions: Predictions) -> None:
    names, ranks = predictions.classes, min(_RANKS, len(predictions.classes))
    answers = zip(predictions.probabilities, predictions.novelty, predictions.labels, strict=True)
    # Excel takes a file for UTF-8 only with a byte-order mark, which can upset other readers.
    encoding = "utf-8" if all(map(str.isascii, [*names, *predictions.errors])) else "utf-8-sig"
    with (
        outputs.replacing(path) as temporary,
        temporary.open("w", encoding=encoding, errors="backslashreplace", newline="") as file,
    ):
        rows = csv.writer(file)
        runners_up = (f"{key}_{n + 1}" for n in range(1, ranks) for key in ("label", "probability"))
        rows.writerow(["image", "label", "probability", *runners_up, "error", "novelty"])
        for image, error in predictions.errors.items():
            if error:
                rows.writerow([as_text(image), *[""] * 2 * ranks, as_text(error), ""])
                continue
            probabilities, novelty, label = next(answers)
            best = np.argsort(-probabilities, kind="stable")[:ranks]
            _, *cells = itertools.chain(*((names[n], f"{probabilities[n]:.4f}") for n in best))
            rows.writerow(map(as_text, [image, label or "", *cells, "", f"{novelty:.4f}"]))


def confusions(
    predictions: Predictions, truth: Mapping[str, str]
) -> dict[str, dict[str | None, int]]:
    """For each true label, how often each answer was given. Photos of the support do not count.

    `truth` has the label of each file, by its real path.
    """
    counts = collections.defaultdict[str, collections.Counter[str | None]](collections.Counter)
    for path, label, learnt in zip(
        predictions.paths, predictions.labels, predictions.learnt, strict=True
    ):
        if not learnt and (true := truth.get(os.path.realpath(path))):
            counts[true][label] += 1
    return {true: dict(counts[true].most_common()) for true in sorted(counts)}
