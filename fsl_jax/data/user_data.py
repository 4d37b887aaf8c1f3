"""The user's own data: a folder, a CSV file or a TFDS set. Its store is only a cache."""

import dataclasses
import hashlib
import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from fsl_jax import files
from fsl_jax.data.formats import SPLITS, tfds
from fsl_jax.data.formats.pictures import LabelledImage
from fsl_jax.data.formats.tree import walk
from fsl_jax.data.labels import describe_classes, list_labelled, refuse_shared_classes
from fsl_jax.data.reading import read_pictures, say
from fsl_jax.data.store import Store, describe, read_store
from fsl_jax.data.store_writer import Rows, store_writer
from fsl_jax.errors import InputError, log

UNDIVIDED = "all"  # The split that has every class, if the data came without splits.
_WAYS = 5  # The default episode has this many classes.
_READING_RULES = "2"  # Raise it when files are read differently, so that they are decoded anew.


def open_user_data(
    name: str, root: Path, data_dir: Path, size: int, split_seed: int, class_depth: int | None
) -> Store:
    """Decodes the images of `root`, unless that was done and none has changed since."""
    tree = walk(root, data_dir) if root.is_dir() else {}
    if records := tfds.find_folder(tree):
        pictures, stamps = None, [_stamp(str(records / file)) for file in tree[records]]
    else:
        pictures = list_labelled(root, class_depth=class_depth, tree=tree)
        stamps = [f"{each.split} {each.label} {_stamp(each.path)}" for each in pictures]
    depth = f"-depth{class_depth}" if class_depth else ""
    versions = data_dir / "own" / f"{_digest(str(root.resolve()))}-{size}px{depth}"
    # A change to any file gives the cache a new name, so a stale one is never opened.
    folder = versions / _digest(_READING_RULES, *stamps)
    if not _is_intact(folder):
        _write_cache(name, pictures or _list_tfds(records or root), size, folder)
        for earlier in set(versions.iterdir()) - {folder}:
            shutil.rmtree(earlier, ignore_errors=True)
    say(describe(folder).get("notes", ()))
    store = dataclasses.replace(read_store(folder), name=name, own=True, class_depth=class_depth)
    if whole := store.splits.get(UNDIVIDED):
        shares = divide(whole.classes, split_seed)
        splits = {split: whole.only(split, names) for split, names in shares.items() if names}
        return dataclasses.replace(store, splits=splits | store.splits, split_seed=split_seed)
    return store


def say_classes(store: Store, *splits: str) -> None:
    """For the user's own data, lists the classes of these splits, or by default of all."""
    if not store.own:
        return
    for name in splits or [name for name in SPLITS if name in store.splits]:
        split = store.split(name)
        counts = dict(zip(split.classes, split.counts.tolist(), strict=True))
        where = store.name if name == UNDIVIDED else f"the {name} split of {store.name}"
        log.info(describe_classes(counts, where))


def divide(classes: Sequence[str], seed: int) -> dict[str, set[str]]:
    """64%, 16% and 20% of the classes, as in the benchmarks, but enough for 5 ways if possible.

    Classes are ordered by a hash of their names, so adding one moves few others to another split.
    """
    order, count = sorted(classes, key=lambda name: _digest(str(seed), name)), len(classes)
    test = max(round(0.2 * count), min(_WAYS, count // 2))
    val = max(round(0.16 * count), _WAYS) if count >= 3 * _WAYS else 0
    rest = order[test:]
    return {"train": set(rest[val:]), "val": set(rest[:val]), "test": set(order[:test])}


def _is_intact(folder: Path) -> bool:
    try:
        return bool(read_store(folder))
    except InputError:
        return False


def _list_tfds(folder: Path) -> list[LabelledImage]:
    """Keeps a set's splits only if it has train and test, and no class is in two of them."""
    pictures = tfds.list_pictures(folder)
    keys = {(picture.split, picture.label) for picture in pictures}
    disjoint = len(keys) == len({label for _, label in keys})
    if disjoint and {"train", "test"} <= {split for split, _ in keys}:
        return pictures
    return [picture._replace(split=None) for picture in pictures]


def _write_cache(name: str, pictures: list[LabelledImage], size: int, folder: Path) -> None:
    if not pictures:
        raise InputError(f"{name} has no labelled images.")
    source, reader = read_pictures("user data", pictures, size)
    refuse_shared_classes(
        dict.fromkeys(source.classes),
        name,
        "Few-shot splits share no class: keep it in one, or give only the train folder, "
        "to be divided by class.",
    )
    files.make_folder(folder.parents[1])
    with store_writer(source, size, folder.parents[1]) as writer:
        notes = reader.check_labelled([picture.label for picture in pictures])
        splits: dict[str, dict[str, Rows]] = {split: {} for split in (*SPLITS, UNDIVIDED)}
        for (split, label), rows in writer.classes.items():
            splits[split or UNDIVIDED][str(label)] = rows
        splits = {split: classes for split, classes in splits.items() if classes}
        writer.write(folder, splits, replace=True, complete=True, synthetic=False, notes=notes)


def _stamp(path: str) -> str:
    """A text that changes whenever the file does."""
    try:
        status = os.stat(path)  # noqa: PTH116 (Path is slow for a million files)
    except OSError:
        return path  # Reading it will name it, along with all others that cannot be read.
    return f"{os.path.abspath(path)} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"  # noqa: PTH100


def _digest(*texts: str) -> str:
    return hashlib.sha256("\0".join(texts).encode(errors="surrogateescape")).hexdigest()[:16]
