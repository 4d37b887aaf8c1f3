"""The images of some classes, whether they are in memory, mapped from a file or read on demand."""

import abc
import dataclasses
import hashlib
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np


class LazyImages(abc.ABC):
    """Stands for a uint8 [N, H, W, 3] array, and reads only the rows that it is indexed with."""

    shape: tuple[int, ...]
    dtype = np.dtype(np.uint8)
    encoded = False  # Whether reading has to decode the images, which is slow.

    @abc.abstractmethod
    def read(self, rows: np.ndarray, crops: np.ndarray | None = None) -> np.ndarray:
        """Reads these rows. Given a seed for each in `crops`, it crops the originals at random."""

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> np.ndarray:
        rows = np.asarray(range(len(self))[index] if isinstance(index, slice) else index, int)
        return self.read(rows.ravel()).reshape(rows.shape + self.shape[1:])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape)


Images = np.ndarray | LazyImages


def is_encoded(images: Images) -> bool:
    return isinstance(images, LazyImages) and images.encoded


def read(images: Images, rows: np.ndarray, crops: np.ndarray | None) -> np.ndarray:
    return images.read(rows, crops) if isinstance(images, LazyImages) else np.asarray(images[rows])


class _Selection(LazyImages):
    """Some rows of the concatenation of several arrays, which are not copied."""

    def __init__(self, parts: Sequence[Images], rows: np.ndarray):
        self._parts, self._rows = parts, rows
        self.shape = (len(rows), *parts[0].shape[1:])
        self.encoded = any(map(is_encoded, parts))

    def read(self, rows: np.ndarray, crops: np.ndarray | None = None) -> np.ndarray:
        images, rows = np.empty((len(rows), *self.shape[1:]), np.uint8), self._rows[rows]
        for part in self._parts:
            inside = (rows >= 0) & (rows < len(part))
            images[inside] = read(part, rows[inside], None if crops is None else crops[inside])
            rows = rows - len(part)
        return images


class Hierarchy(NamedTuple):
    """Sets of related classes. An episode of Meta-Dataset stays within one of them."""

    groups: tuple[tuple[int, ...], ...]
    whole: bool  # Whether an episode takes all classes of its group, or a random number.


@dataclasses.dataclass(frozen=True, eq=False)
class Split:
    """uint8 `images` [N, H, W, 3], of which the first `counts[0]` show `classes[0]`, and so on."""

    name: str
    images: Images = dataclasses.field(repr=False)
    classes: tuple[str, ...]
    counts: np.ndarray
    hierarchy: Hierarchy | None = None
    counts_with_copies: np.ndarray | None = None  # Set once duplicates have been left out.

    @property
    def labels(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.classes), dtype=np.int32), self.counts)

    @property
    def starts(self) -> np.ndarray:
        """The first row of each class."""
        return np.cumsum(self.counts) - self.counts

    def capacities(self, shots: int) -> np.ndarray:
        """The number of images that each class can give to an episode.

        Leaving out duplicates should not make a class too short. So one that still has a query
        beside its shots counts its duplicates too, and repeats queries in their place.
        """
        if self.counts_with_copies is None:
            return self.counts
        return np.where(self.counts > shots, self.counts_with_copies, self.counts)

    def first(self, per_class: int | None) -> "Split":
        """At most `per_class` images of each class."""
        if per_class is None or per_class >= self.counts.max():
            return self
        counts = self.counts.clip(max=per_class)
        return dataclasses.replace(self, images=self._rows(self.starts, counts), counts=counts)

    def only(self, name: str, classes: set[str]) -> "Split":
        """A split of some of these classes."""
        kept = np.array([label in classes for label in self.classes])
        images = self._rows(self.starts[kept], self.counts[kept])
        names = tuple(label for label in self.classes if label in classes)
        copies = None if self.counts_with_copies is None else self.counts_with_copies[kept]
        return Split(name, images, names, self.counts[kept], counts_with_copies=copies)

    def hashes(self) -> np.ndarray:
        """[N] uint64: the start of the SHA-256 of each image's pixels."""
        batches = (self.images[row : row + 256] for row in range(0, len(self.images), 256))
        starts = (hashlib.sha256(x.tobytes()).digest()[:8] for batch in batches for x in batch)
        return np.frombuffer(b"".join(starts), "<u8")

    def without_duplicates(self) -> "Split":
        """Keeps each image once, and drops any in several classes, as its label is in doubt."""
        labels = self.labels
        kept, shared = find_duplicates(self.hashes(), labels)
        if len(rows := kept[~shared[kept]]) == len(labels):
            return self
        counts = np.bincount(labels[rows], minlength=len(self.classes))
        images = _Selection([self.images], rows)
        return Split(self.name, images, self.classes, counts, counts_with_copies=self.counts)

    def _rows(self, starts: np.ndarray, counts: np.ndarray) -> Images:
        return _Selection([self.images], np.concatenate([*map(np.arange, starts, starts + counts)]))


def find_duplicates(hashes: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Finds the images that occur more than once.

    Returns the first row of each distinct image in each class, and a mask [N] of the rows whose
    image is in several classes.
    """
    _, first = np.unique(np.stack([hashes, labels.astype(hashes.dtype)]), axis=1, return_index=True)
    images, classes = np.unique(hashes[first], return_counts=True)
    return np.sort(first), np.isin(hashes, images[classes > 1])


def join(splits: Sequence[Split]) -> Split:
    """The classes of several splits, one split after the other."""
    if len(splits) == 1:
        return splits[0]
    counts = np.concatenate([split.counts for split in splits])
    return Split(
        " + ".join(split.name for split in splits),
        _Selection([split.images for split in splits], np.arange(counts.sum())),
        tuple(name for split in splits for name in split.classes),
        counts,
    )
