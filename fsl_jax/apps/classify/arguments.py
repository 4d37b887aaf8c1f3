"""Checks the estimator's images and labels, which may be lists, arrays or pandas' columns."""

import os
from collections.abc import Iterable
from typing import Any

import numpy as np
from PIL import Image

from fsl_jax.data.labels import refuse_near_names
from fsl_jax.errors import InputError, some


def as_images(images: Iterable[Any]) -> list[Any]:
    one_array = isinstance(images, np.ndarray) and images.shape[2:] in ((3,), (4,))
    if one_array or isinstance(images, str | os.PathLike | Image.Image):
        raise InputError("give a list of images, also if there is only one.")
    return _column(images, "images")


def as_labels(labels: Iterable[Any]) -> np.ndarray:
    """Returns the [N] labels, and refuses any that is missing."""
    if isinstance(labels, str) or not isinstance(labels, Iterable):
        raise InputError("give a list of labels, one for each image.")
    given = [python_value(label) for label in _column(labels, "labels")]
    # NumPy and pandas write a missing value as text when they turn a column into strings.
    missing_text = "nan" if hasattr(labels, "shape") else None
    if missing := [
        n for n, label in enumerate(given) if _is_missing(label) or label == missing_text
    ]:
        raise InputError(
            f"labels are missing at these places: {some(map(str, missing))}. "
            "Label those images, or leave them out."
        )
    refuse_near_names({label for label in given if isinstance(label, str)}, "y")
    return np.asarray(given)


def as_examples(images: Iterable[Any], labels: Iterable[Any]) -> tuple[list[Any], np.ndarray]:
    listed, given = as_images(images), as_labels(labels)
    if given.shape != (len(listed),):
        raise InputError(f"there are {len(listed)} images, and labels shaped {given.shape}.")
    return listed, given


def python_value(value: Any) -> Any:
    """Python's own value for a NumPy scalar."""
    return value.item() if isinstance(value, np.generic) else value


def _column(values: Any, what: str) -> list[Any]:
    """A table of one column stands for that column. Iterating over it would give its heading."""
    shape: tuple[int, ...] = getattr(values, "shape", ())
    if len(shape) != 2:
        return list(values)
    if shape[1] != 1:
        raise InputError(
            f"the {what} are a table of {shape[1]} columns. Give a list, or one column."
        )
    return list(np.asarray(values)[:, 0])


def _is_missing(label: Any) -> bool:
    if isinstance(label, str):
        return not label.strip()
    try:
        return label is None or bool(np.any(label != label))
    except TypeError:  # pandas' NA is neither true nor false.
        return True
