"""A file per format. A reader gives labels at once, to be checked, and images when asked."""

import contextlib
import pickle
import re
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fsl_jax.errors import InputError

SPLITS = "train", "val", "test"
_SPLIT_NAMES = {"training": "train", "valid": "val", "validation": "val", "testing": "test"}

Label = str | int  # A class's name, or a number that means something only within its split.


class Part(NamedTuple):
    """Some of a source's images, in any order."""

    split: str | None  # As the source has it.
    labels: Sequence[Label]
    images: Iterable[np.ndarray]  # uint8 RGB squares, all of the size that was asked for.


class Copy(NamedTuple):
    form: str  # Versions of a benchmark differ in their pixels, so results say which this was.
    parts: list[Part]


def split_named(word: str) -> str | None:
    """The split that a folder or a part of a file's name stands for."""
    word = word.lower().removeprefix("meta-")
    return word if word in SPLITS else _SPLIT_NAMES.get(word)


def words_in(name: str) -> list[str]:
    """In lower case, also of names such as `TrainingSet`, `trainset` and `train2017`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z]|set$|data$)", " ", name)
    return re.findall(r"[^\W\d_]+", spaced.lower())


@contextlib.contextmanager
def blaming(path: Path, kind: str) -> Iterator[None]:
    """Turns whatever a damaged file makes its reader raise into a message that names it."""
    damage = tarfile.TarError, zipfile.BadZipFile, zlib.error, pickle.UnpicklingError, EOFError
    try:
        yield
    except InputError:
        raise
    except (
        *damage,
        struct.error,
        OSError,
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
    ) as error:
        if isinstance(error, OSError) and error.strerror:
            raise InputError(f"cannot read {path}: {error.strerror.lower()}.") from error
        cause = (str(error).splitlines() or ["it ends too soon"])[0].rstrip(":")
        with path.open("rb") as file:
            if b"<html" in (start := file.read(1024).lower()) or b"<!doctype html" in start:
                cause = "it is a web page"
        raise InputError(f"{path} is not a whole {kind} ({cause}). Download it again.") from error
