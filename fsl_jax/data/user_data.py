"""The user's own data: a folder, a CSV file or a TFDS set. Its store is only a cache."""

import dataclasses
import hashlib
import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from fsl_jax import files
from fsl_jax.data.formats import SPLITS, tfds
from fsl_jax.data.formats.pictures import Picture
from fsl_jax.data.formats.tree import walk
from fsl_jax.data.labels import describe_classes, list_labelled
from fsl_jax.data.reading import Reader, as_parts, say
from fsl_jax.data.store import Store, describe, read_store
from fsl_jax.data.store_writer import Rows, piled
from fsl_jax.data.validate import refuse_shared_classes
from fsl_jax.errors import InputError

UNDIVIDED = "all"
_WAYS = 5
_READING_RULES = "2"  # Raise it when files are read differently, so that they are decoded anew.


def open_own(
    name: str, root: Path, data_dir: Path, *, size: int, split_seed: int, class_depth: int | None
) -> Store:
    """Decodes the images of `root`, unless that was done and none has changed since."""
    tree = walk(root, data_dir) if root.is_dir() else {}
    if records := tfds.find_folder(tree):
        pictures, stamps = None, [_stamp(str(records / file)) for file in tree[records]]
    else:
        pictures = list_labelled(root, class_depth=class_depth, tree=tree)
        stamps = [f"{each.split} {each.label} {_stamp(each.path)}" for each in pictures]
    depth = f"-depth{class_depth}" if class_depth else ""
    place = data_dir / "own" / f"{_digest(str(root.resolve()))}-{size}px{depth}"
    folder = place / _digest(_READING_RULES, *stamps)
    if not _is_whole(folder):
        _write(name, pictures or _pooled(tfds.list_pictures(records or root)), size, folder)
        for earlier in set(place.iterdir()) - {folder}:
            shutil.rmtree(earlier, ignore_errors=True)
    say(describe(folder).get("notes", ()))
    store = dataclasses.replace(read_store(folder), name=name, own=True, class_depth=class_depth)
    if whole := store.splits.get(UNDIVIDED):
        shares = divide(whole.classes, split_seed)
        splits = {split: whole.only(split, own) for split, own in shares.items() if own}
        return dataclasses.replace(store, splits=splits | store.splits, split_seed=split_seed)
    return store


def say_classes(store: Store, *splits: str) -> None:
    """Prints the classes of the user's data, by default of every split. A benchmark's are known."""
    if not store.own:
        return
    for name in splits or [name for name in SPLITS if name in store.splits]:
        split = store.split(name)
        counts = dict(zip(split.classes, split.counts.tolist(), strict=True))
        where = store.name if name == UNDIVIDED else f"the {name} split of {store.name}"
        say([describe_classes(counts, where)])


def divide(classes: Sequence[str], seed: int) -> dict[str, set[str]]:
    """64%, 16% and 20% of the classes, as in the benchmarks, but enough for 5 ways if possible.

    Each class draws its own lot, so one more class moves few of the others.
    """
    order, count = sorted(classes, key=lambda name: _digest(str(seed), name)), len(classes)
    test = max(round(0.2 * count), min(_WAYS, count // 2))
    held = test + (max(round(0.16 * count), _WAYS) if count >= 3 * _WAYS else 0)
    return {"train": set(order[held:]), "val": set(order[test:held]), "test": set(order[:test])}


def _is_whole(folder: Path) -> bool:
    try:
        return bool(read_store(folder))
    except InputError:
        return False


def _pooled(pictures: list[Picture]) -> list[Picture]:
    """Most sets have every class in every split, and then those splits are of no use here."""
    keys = {(picture.split, picture.label) for picture in pictures}
    disjoint = len(keys) == len({label for _, label in keys})
    if disjoint and {"train", "test"} <= {split for split, _ in keys}:
        return pictures
    return [picture._replace(split=None) for picture in pictures]


def _write(name: str, pictures: list[Picture], size: int, folder: Path) -> None:
    if not pictures:
        raise InputError(f"{name} has no labelled images.")
    refuse_shared_classes(
        dict.fromkeys((picture.split, picture.label) for picture in pictures),
        name,
        "Few-shot splits share no class: keep it in one, or give only the train folder, "
        "to be divided by class.",
    )
    files.make_folder(folder.parents[1])
    parts = as_parts(pictures, reader := Reader.squashing(size))
    with piled(parts, size, folder.parents[1]) as pile:
        notes = reader.check_labelled([label for part in parts for label in part.labels])
        splits: dict[str, dict[str, Rows]] = {split: {} for split in (*SPLITS, UNDIVIDED)}
        for (split, label), rows in pile.classes.items():
            splits[split or UNDIVIDED][str(label)] = rows
        filled = {split: classes for split, classes in splits.items() if classes}
        pile.write(folder, filled, cache=True, complete=True, synthetic=False, notes=notes)


def _stamp(path: str) -> str:
    try:
        status = os.stat(path)  # noqa: PTH116 (there may be a million)
    except OSError:
        return path  # Reading it will name it, along with all others that cannot be read.
    return f"{os.path.abspath(path)} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"  # noqa: PTH100


def _digest(*texts: str) -> str:
    return hashlib.sha256("\0".join(texts).encode(errors="surrogateescape")).hexdigest()[:16]
