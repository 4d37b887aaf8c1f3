"""Prepared data: a memory-mapped array per split, and `store.json` to describe them.

Classes are ordered by name and a class's images by the SHA-256 of their bytes, so fingerprints,
subsets and episodes do not depend on the form in which the images came.
"""

import contextlib
import dataclasses
import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fsl_jax import files
from fsl_jax.data.sources import ImagesByClass
from fsl_jax.errors import InputError, choose

FORMAT_VERSION = 1


@dataclasses.dataclass(frozen=True, eq=False)
class Split:
    """uint8 `images` [N, H, W, 3], of which the first `counts[0]` show `classes[0]`, and so on."""

    name: str
    images: np.ndarray = dataclasses.field(repr=False)
    classes: tuple[str, ...]
    counts: np.ndarray

    @property
    def labels(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.classes), dtype=np.int32), self.counts)

    @property
    def starts(self) -> np.ndarray:
        """The first row of each class."""
        return np.cumsum(self.counts) - self.counts

    def first(self, per_class: int | None) -> "Split":
        """At most `per_class` images of each class."""
        if per_class is None or per_class >= self.counts.max():
            return self
        kept = np.arange(len(self.images)) - self.starts[self.labels] < per_class
        return Split(self.name, self.images[kept], self.classes, self.counts.clip(max=per_class))


def join(splits: Sequence[Split]) -> Split:
    """The classes of several splits, one split after the other. Several are read into memory."""
    if len(splits) == 1:
        return splits[0]
    return Split(
        " + ".join(split.name for split in splits),
        np.concatenate([split.images for split in splits]),
        tuple(name for split in splits for name in split.classes),
        np.concatenate([split.counts for split in splits]),
    )


@dataclasses.dataclass(frozen=True, eq=False)
class Store:
    """A prepared data set. It is `complete` if each class has the benchmark's count of images."""

    name: str
    folder: Path
    fingerprint: str
    complete: bool
    synthetic: bool
    splits: dict[str, Split]

    def split(self, name: str) -> Split:
        return choose("split", name, self.splits)


def store_folder(name: str, data_dir: files.PathLike | None) -> Path:
    """Under `data_dir`, else `$FSL_JAX_DATA`, else the user's cache folder."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "fsl_jax"
    return files.local_path(data_dir or os.environ.get("FSL_JAX_DATA") or cache) / name


def is_store(folder: Path) -> bool:
    return (folder / "store.json").is_file()


def write_store(
    folder: Path, splits: Mapping[str, ImagesByClass], *, complete: bool, synthetic: bool
) -> None:
    """Writes a store. One that is there already must hold the same data, and is renewed."""
    arrays, counts, contents = {}, {}, {}
    for split, by_class in splits.items():
        ordered = {name: _by_hash(by_class[name]) for name in sorted(by_class)}
        arrays[split] = np.concatenate(list(ordered.values()))
        counts[split] = {name: len(images) for name, images in ordered.items()}
        contents[split] = [counts[split], arrays[split].shape, _sha256(arrays[split])]
    fingerprint = _sha256(json.dumps(contents, sort_keys=True).encode())

    if is_store(folder):
        if _describe(folder)["fingerprint"] != fingerprint:
            raise InputError(
                f"{folder} already holds other images, which earlier runs may need. "
                "Delete that folder, or choose another --data_dir."
            )
    elif taken := [path for split in splits if (path := folder / f"{split}.npy").exists()]:
        raise InputError(f"{taken[0]} is in the way. Move it, or choose another --data_dir.")

    files.make_folder(folder)
    description = {
        "format_version": FORMAT_VERSION,
        "fingerprint": fingerprint,
        "complete": complete,
        "synthetic": synthetic,
        "splits": counts,
    }
    # Nothing takes its real name until everything has been written.
    with contextlib.ExitStack() as stack:
        for split, images in arrays.items():
            np.save(stack.enter_context(files.replacing(folder / f"{split}.npy")), images)
        files.write_json(folder / "store.json", description)


def read_store(folder: Path) -> Store:
    description = _describe(folder)
    splits = {}
    for split, counts in description["splits"].items():
        path = folder / f"{split}.npy"
        try:
            images = np.load(path, mmap_mode="r")
        except (OSError, ValueError, EOFError) as error:
            raise InputError(
                f"{path} is missing or damaged. Run `fsl-jax prepare {folder.name}` again."
            ) from error
        splits[split] = Split(split, images, tuple(counts), np.array(list(counts.values())))
    facts = {key: description[key] for key in ("fingerprint", "complete", "synthetic")}
    return Store(folder.name, folder, splits=splits, **facts)


def _describe(folder: Path) -> dict[str, Any]:
    return files.read_versioned_json(folder / "store.json", FORMAT_VERSION)


def _by_hash(images: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(images[np.argsort([_sha256(image.tobytes()) for image in images])])


def _sha256(content: Any) -> str:
    return hashlib.sha256(content).hexdigest()
