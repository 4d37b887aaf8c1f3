"""Features that were made elsewhere, as a split that episodes can be drawn from."""

import hashlib
import itertools
import os
from typing import Any, NamedTuple

import numpy as np

from fsl_jax import files
from fsl_jax.data.split import Split
from fsl_jax.errors import InputError, brief, log, some
from fsl_jax.evaluation.features import Embed


class ReadyFeatures(NamedTuple):
    """The split is in order of class. In place of each image, it has a row of `values`."""

    name: str
    values: np.ndarray
    split: Split

    @property
    def rows(self) -> np.ndarray:
        return np.asarray(self.split.images)

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(
            self.values[self.rows].tobytes() + self.split.counts.tobytes()
        ).hexdigest()

    def with_at_least(self, count: int) -> "ReadyFeatures":
        """Leaves out the classes that have fewer rows."""
        split, kept = self.split, self.split.counts >= count
        if short := list(itertools.compress(split.classes, ~kept)):
            log.info(f"Left out, with too few rows: {some(short)}")
        classes = tuple(itertools.compress(split.classes, kept))
        return self._replace(
            split=Split("all", self.rows[kept[split.labels]], classes, split.counts[kept])
        )


def looking_up(values: np.ndarray) -> Embed:
    """Embeds a split that has row numbers of `values` in place of its images."""
    return lambda rows: values[rows[:]]


def read_features(source: files.PathLike | tuple[Any, Any]) -> ReadyFeatures:
    """Checks an npz file of `features` and `labels`, or a pair of such arrays."""
    if isinstance(source, str | os.PathLike):
        name, (values, labels) = os.fspath(source), _read_file(source)
    elif isinstance(source, tuple | list) and len(source) == 2:
        name, (values, labels) = "the arrays", source
    else:
        raise InputError("`features` must be an npz file, or a pair of features and labels.")
    values, labels = as_features(values, f"the features in {name}"), np.asarray(labels)
    if labels.shape not in ((len(values),), (len(values), 1)):
        raise InputError(
            f"there are {len(values):,} features in {name}, but labels shaped "
            f"{list(labels.shape)}. Give one label for each."
        )
    labels = labels.ravel().astype(str) if labels.dtype.kind in "OS" else labels.ravel()
    if (labels != labels).any():
        raise InputError(f"label {int((labels != labels).argmax())} in {name} is NaN.")
    classes, numbers, counts = np.unique(labels, return_inverse=True, return_counts=True)
    split = Split("all", numbers.argsort(kind="stable"), tuple(map(str, classes.tolist())), counts)
    return ReadyFeatures(name, values, split)


def as_features(values: Any, called: str) -> np.ndarray:
    """A finite float32 array [N, D]."""
    try:
        with np.errstate(over="ignore"):
            features = np.asarray(values).astype(np.float32)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{called} must be an array of numbers ({brief(error)}).") from error
    if features.ndim != 2 or not features.size:
        raise InputError(f"{called} must be shaped [N, D], not {list(features.shape)}.")
    if len(bad := np.flatnonzero(~np.isfinite(features).all(axis=1))):
        raise InputError(f"{called} are not finite: row {bad[0]} has a NaN or an infinity.")
    return features


def _read_file(path: files.PathLike) -> tuple[np.ndarray, np.ndarray]:
    try:
        with np.load(files.local_path(path)) as file:
            if {"features", "labels"} <= set(file):
                return file["features"], file["labels"]
            names = ", ".join(file)
    except Exception as error:  # NumPy passes on whatever the zip reader raises.
        raise InputError(
            f"cannot read {path} ({brief(error)}). Write it with `numpy.savez`, from arrays of "
            "numbers or text."
        ) from error
    raise InputError(f"{path} needs the arrays features and labels, but it has: {names}.")
