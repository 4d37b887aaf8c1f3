"""Prepared data: a memory-mapped array per split, and `store.json` to describe them."""

import contextlib
import dataclasses
import functools
import hashlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NotRequired, TypedDict

import numpy as np

from fsl_jax import files
from fsl_jax.data.split import Split
from fsl_jax.errors import InputError, choose
from fsl_jax.scratch import scratch_folder

FORMAT_VERSION = 1


class DataIdentity(TypedDict):
    """Which images, and which division of them into splits."""

    name: str
    fingerprint: str | None
    split_seed: NotRequired[int]
    class_depth: NotRequired[int]
    classes_left_out: NotRequired[list[str]]


@dataclasses.dataclass(frozen=True, eq=False)
class Store:
    """A prepared data set.

    Attributes:
        complete: whether it has all of its benchmark's classes and images.
        form: the kind of copy that it was read from, if that is known.
        split_seed: the seed that divided the classes into splits, if they came undivided.
        class_depth: the levels of folders that name a class, if the user chose them.
        left_out: the classes that are not scored, at the user's wish.
        own: whether it is the user's data, and not a benchmark.
        sources: for each split, Meta-Dataset's data sets by name. Its `splits` are ILSVRC's.
    """

    name: str
    folder: Path
    fingerprint: str
    complete: bool
    synthetic: bool
    splits: dict[str, Split]
    form: str | None = None
    split_seed: int | None = None
    class_depth: int | None = None
    left_out: tuple[str, ...] = ()
    own: bool = False
    sources: dict[str, dict[str, Split]] = dataclasses.field(default_factory=dict)

    @property
    def identity(self) -> DataIdentity:
        """What models and results record, to say which images and splits they mean."""
        identity = DataIdentity(name=self.name, fingerprint=self.fingerprint)
        if self.split_seed is not None:
            identity["split_seed"] = self.split_seed
        if self.class_depth is not None:
            identity["class_depth"] = self.class_depth
        if self.left_out:
            identity["classes_left_out"] = list(self.left_out)
        return identity

    def split(self, name: str) -> Split:
        if name in ("train", "val", "test") and name not in self.splits:
            has = ", ".join(self.splits) or "no ilsvrc_2012"
            hint = " Give that folder alone, to be divided by class." if has == "train" else ""
            raise InputError(f"{self.name} has no {name} split. It has {has}.{hint}")
        return choose("split", name, self.splits)

    def for_episodes(self, name: str) -> Split:
        """A split to draw episodes from. A benchmark keeps its duplicates, as in the papers."""
        split = _without_duplicates(self.split(name)) if self.own else self.split(name)
        return split.only(name, {*split.classes} - {*self.left_out}) if self.left_out else split

    def scored(self, split: str) -> dict[str, Split]:
        """The splits that are scored separately: one for each of Meta-Dataset's sources, or one."""
        return self.sources.get(split) or {self.name: self.for_episodes(split)}


_without_duplicates = functools.lru_cache(maxsize=4)(Split.without_duplicates)


def data_folder(data_dir: files.PathLike | None) -> Path:
    """Where stores live: `data_dir`, else `$FSL_JAX_DATA`, else the user's cache folder."""
    return files.local_path(data_dir or os.environ.get("FSL_JAX_DATA") or files.cache_folder())


def is_store(folder: Path) -> bool:
    return (folder / "store.json").is_file()


def describe(folder: Path) -> dict[str, Any]:
    """The content of `store.json`, which is sure to have a fingerprint."""
    with description_errors(folder):
        description = files.read_json(folder / "store.json")
        files.refuse_newer(folder / "store.json", description["format_version"], FORMAT_VERSION)
        return dict(description, fingerprint=description["fingerprint"])


@contextlib.contextmanager
def description_errors(folder: Path) -> Iterator[None]:
    """Turns whatever a damaged `store.json` makes a block raise into a message with a remedy."""
    try:
        yield
    except InputError:
        raise
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(
            f"{folder / 'store.json'} is damaged or was not written by fsl-jax. "
            f"Delete the folder {folder}, and run `fsl-jax prepare {folder.name}` again."
        ) from error


def read_store(folder: Path) -> Store:
    """Opens a store. It hashes every byte, so that a changed image never goes unnoticed."""
    description, splits, contents = describe(folder), {}, {}
    with description_errors(folder):
        for name, counts in description["splits"].items():
            images = map_array(folder, name)
            splits[name] = Split(name, images, tuple(counts), np.array([*counts.values()]))
            contents[name] = [counts, images.shape, _pixels_sha256(folder / f"{name}.npy", images)]
        fields = {key: description[key] for key in ("fingerprint", "complete", "synthetic")}
    in_order = all(list(split.classes) == sorted(split.classes) for split in splits.values())
    if _fingerprint(contents) != fields["fingerprint"] or not in_order:
        raise InputError(
            f"the store in {folder} has changed since it was prepared, and no longer matches its "
            f"fingerprint. Run `fsl-jax prepare {folder.name}` again to repair it."
        )
    return Store(folder.name, folder, splits=splits, form=description.get("form"), **fields)


def _pixels_sha256(path: Path, images: np.ndarray) -> str | None:
    if images.dtype != np.uint8 or not images.flags.c_contiguous:
        return None
    status = path.stat()
    stamp = status.st_ino, status.st_mtime_ns, status.st_ctime_ns
    return _file_sha256(path.absolute(), status.st_size - images.nbytes, stamp)


@functools.lru_cache(maxsize=64)
def _file_sha256(path: Path, start: int, stamp: tuple[int, ...]) -> str:
    """Hashes a file from `start` on. `stamp` makes the cache forget a file that has changed.

    Reading through the memory map instead would keep the whole file in this process's memory.
    """
    with path.open("rb") as file:
        file.seek(start)
        return hashlib.file_digest(file, "sha256").hexdigest()


def _fingerprint(contents: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(contents, sort_keys=True).encode()).hexdigest()


def map_array(folder: Path, name: str) -> np.ndarray:
    path = folder / f"{name}.npy"
    try:
        return np.load(path, mmap_mode="r")
    except (OSError, ValueError, EOFError) as error:
        raise InputError(f"{path} is missing or damaged. Run `fsl-jax prepare` again.") from error


@contextlib.contextmanager
def staging_folder(folder: Path) -> Iterator[Path]:
    """Yields a scratch folder inside a store's `folder`, for arrays that await `commit`."""
    is_new = not folder.exists()
    files.make_folder(folder)
    try:
        with scratch_folder(folder) as staged:
            yield staged
    finally:
        if is_new and not any(folder.iterdir()):
            folder.rmdir()


def commit(
    staged: Path, contents: dict[str, Any], description: dict[str, Any], *, replace: bool = False
) -> None:
    """Makes the arrays in a `staging_folder` the store.

    Args:
        contents: for each array, what the fingerprint is computed from.
        description: the rest of `store.json`.
        replace: whether to overwrite other data. Otherwise only the same data may be renewed.
    """
    folder, arrays, fingerprint = staged.parent, sorted(staged.iterdir()), _fingerprint(contents)
    if not replace and is_store(folder) and describe(folder)["fingerprint"] != fingerprint:
        raise InputError(
            f"{folder} already holds other images, which earlier runs may need. "
            "Delete that folder, or choose another `data_dir`."
        )
    for array in arrays:
        if not replace and not is_store(folder) and (path := folder / array.name).exists():
            raise InputError(f"{path} is in the way. Move it, or choose another `data_dir`.")
        files.to_disk(array)
    # This comes first, so that after a kill the next attempt knows that the arrays are ours.
    header = {"format_version": FORMAT_VERSION, "fingerprint": fingerprint}
    files.write_json(folder / "store.json", header | description)
    for array in arrays:
        array.replace(folder / array.name)
