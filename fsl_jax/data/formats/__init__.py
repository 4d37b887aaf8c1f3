"""A reader for each file format, and what the readers have in common."""

import contextlib
import dataclasses
import functools
import itertools
import pickle
import re
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from tqdm.auto import tqdm

from fsl_jax.errors import InputError

SPLITS = "train", "val", "test"
_SPLIT_NAMES = {"training": "train", "valid": "val", "validation": "val", "testing": "test"}
# What the libraries raise on a damaged file, and what our code raises on unexpected content.
_DAMAGED = tarfile.TarError, zipfile.BadZipFile, zlib.error, pickle.UnpicklingError, struct.error
_MALFORMED = EOFError, OSError, ValueError, LookupError, TypeError, AttributeError

Label = str | int  # A class's name, or a number that means something only within its split.
SourceClass = tuple[str | None, Label]  # The split, if the source gives one, and the label.

progress_bar = functools.partial(tqdm, leave=False, delay=2, disable=None)


@dataclasses.dataclass
class SourceData:
    """What a reader found. The images come lazily, so bad labels are refused without a wait."""

    form: str  # Results name the form, because versions of a benchmark differ in their pixels.
    classes: list[SourceClass] = dataclasses.field(default_factory=list)  # One for each image.
    images: Iterable[np.ndarray] = ()  # They are uint8 RGB squares, and can be iterated once.

    def add(self, split: str | None, labels: Sequence[Label], images: Iterable[np.ndarray]) -> None:
        # The images of a class share one tuple, since there may be a million of them.
        classes = {label: (split, label) for label in set(labels)}
        self.classes += [classes[label] for label in labels]
        self.images = itertools.chain(self.images, images)


def split_named(word: str) -> str | None:
    """The split that a folder or a part of a file's name stands for, if any."""
    word = word.lower().removeprefix("meta-")
    return word if word in SPLITS else _SPLIT_NAMES.get(word)


def words_in(name: str) -> list[str]:
    """A name's words in lower case. It also divides `TrainingSet`, `trainset` and `train2017`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z]|set$|data$)", " ", name)
    return re.findall(r"[^\W\d_]+", spaced.lower())


@contextlib.contextmanager
def reading_errors(path: Path, kind: str) -> Iterator[None]:
    """Turns whatever a damaged file makes its reader raise into a message that names the file."""
    try:
        yield
    except InputError:
        raise
    except (*_DAMAGED, *_MALFORMED) as error:
        if isinstance(error, OSError) and error.strerror:
            raise InputError(f"cannot read {path}: {error.strerror.lower()}.") from error
        cause = (str(error).splitlines() or ["it ends too soon"])[0].rstrip(":")
        with path.open("rb") as file:
            if b"<html" in (start := file.read(1024).lower()) or b"<!doctype html" in start:
                cause = "it is a web page"
        raise InputError(f"{path} is not a whole {kind} ({cause}). Download it again.") from error
