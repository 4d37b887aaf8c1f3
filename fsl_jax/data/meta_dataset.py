"""Meta-Dataset (Triantafillou et al., 2020). Its 210 GiB stay where they are; we store an index."""

import hashlib
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from fsl_jax import migrations
from fsl_jax.data.decoding import open_rgb
from fsl_jax.data.formats import SPLITS, progress_bar, tfrecords
from fsl_jax.data.formats.meta_specs import SplitSpec, read_spec
from fsl_jax.data.images import decode_each, random_resized_crop, squash_unsmoothed
from fsl_jax.data.split import Hierarchy, LazyImages, Split
from fsl_jax.data.store import (
    Store,
    commit,
    describe,
    description_errors,
    map_array,
    staging_folder,
)
from fsl_jax.errors import InputError

NAME = "meta_dataset"
_BASE = "ilsvrc_2012"  # The only source whose training classes are used.
_SPEC = "dataset_spec.json"
# Each source's numbers of train, val and test classes, and its number of images.
SOURCES = {
    _BASE: (712, 158, 130, 1_280_764),
    "omniglot": (883, 81, 659, 32_460),
    "aircraft": (70, 15, 15, 10_000),
    "cu_birds": (140, 30, 30, 11_788),
    "dtd": (33, 7, 7, 5_640),
    "quickdraw": (241, 52, 52, 50_426_266),
    "fungi": (994, 200, 200, 89_760),
    "vgg_flower": (71, 15, 16, 8_189),
    "traffic_sign": (0, 0, 43, 39_209),
    "mscoco": (0, 40, 40, 860_001),
}


class Records(LazyImages):
    """The images of a split, decoded from its classes' files whenever they are read."""

    encoded = True

    def __init__(self, paths: list[Path], counts: np.ndarray, starts: np.ndarray, size: int):
        self._paths, self._ends, self._starts = paths, np.cumsum(counts), starts
        self.shape = (len(starts), size, size, 3)

    def read(self, rows: np.ndarray, crops: np.ndarray | None = None) -> np.ndarray:
        def decode(index: int) -> np.ndarray:
            row, size = rows[index], self.shape[1]
            path, start = self._paths[self._ends.searchsorted(row, "right")], int(self._starts[row])
            (content,) = tfrecords.parse(path, tfrecords.read(path, start), "image")
            image = open_rgb(f"the record at byte {start:,} of {path}", content)
            if crops is None:
                return squash_unsmoothed(image, size)
            return random_resized_crop(image, size, np.random.default_rng(crops[index]))

        # Crops are made in loader workers, which already keep every core busy.
        images = (decode_each if crops is None else map)(decode, range(len(rows)))
        return np.array(list(images), np.uint8).reshape(-1, *self.shape[1:])


def write_index(source: Path, folder: Path) -> None:
    root = _find_root(source)
    specs = {name: read_spec(root / name / _SPEC) for name in SOURCES if (root / name).is_dir()}
    complete = {name: _totals(spec) for name, spec in specs.items()} == SOURCES
    sources: dict[str, dict[str, Any]] = {}
    contents, newest = {}, 0
    with staging_folder(folder) as staged:
        for name, splits in specs.items():
            for split, spec in splits.items():
                if split == "train" and name != _BASE:
                    continue
                paths = [root / name / file for file in spec.files]
                starts, counts, digest = _index_records(paths, f"{name}.{split}")
                np.save(staged / f"{name}.{split}.npy", starts)
                entry = spec._asdict() | {"counts": counts}
                contents[f"{name}.{split}"] = [entry, digest]
                sources.setdefault(split, {})[name] = entry | {
                    "bytes": [path.stat().st_size for path in paths],
                    "starts_crc32": zlib.crc32(starts.data),
                }
                complete &= counts == spec.counts
                newest = max(newest, *(path.stat().st_mtime_ns for path in paths))
        fields = {"complete": complete, "synthetic": False, "form": "converted records"}
        records = {"newest_record_ns": newest, "records": str(root.resolve()), "sources": sources}
        commit(staged, contents, fields | records)


def read_index(folder: Path, size: int) -> Store:
    with description_errors(folder):
        description = migrations.meta_dataset_index(describe(folder))
        sources = {
            split: {name: _open_split(folder, description, name, split, size) for name in entries}
            for split, entries in description["sources"].items()
        }
        fields = {key: description[key] for key in ("fingerprint", "complete", "synthetic", "form")}
    splits = {split: by_name[_BASE] for split, by_name in sources.items() if _BASE in by_name}
    return Store(NAME, folder, splits=splits, sources=sources, **fields)


def _open_split(folder: Path, description: Any, name: str, split: str, size: int) -> Split:
    entry, newest = description["sources"][split][name], description["newest_record_ns"]
    paths = [Path(description["records"], name, file) for file in entry["files"]]
    # Reading all the records would take an hour, so only their sizes and times are checked.
    for path, length in zip(paths, entry["bytes"], strict=True):
        status = path.stat() if path.is_file() else None
        if not status or status.st_size != length or status.st_mtime_ns > newest:
            raise InputError(
                f"{path} has moved or changed since it was prepared. "
                f"Run `fsl-jax prepare {NAME}` again, with the records' folder as `source`."
            )
    index = folder / f"{name}.{split}.npy"
    starts = map_array(folder, index.stem)
    if entry["starts_crc32"] not in (None, zlib.crc32(starts.data)):
        raise InputError(f"{index} has changed. Run `fsl-jax prepare {NAME}` again.")
    counts, related = np.array(entry["counts"]), entry["hierarchy"]
    hierarchy = related and Hierarchy(tuple(map(tuple, related[0])), related[1])
    images = Records(paths, counts, starts, size)
    return Split(f"{name} {split}", images, tuple(entry["classes"]), counts, hierarchy)


def _find_root(source: Path) -> Path:
    """The folder that holds the sources: `source` itself, its parent or one of its children."""
    above = [source.resolve().parent] if (source / _SPEC).is_file() else []
    for root in (source, *above, *sorted(source.glob("*/"))):
        if any((root / name / _SPEC).is_file() for name in SOURCES):
            return root
    raise InputError(
        f"{source} has no folder such as {_BASE}/ with a {_SPEC} in it. "
        "Give the folder that Meta-Dataset's converter wrote its records to."
    )


def _totals(spec: dict[str, SplitSpec]) -> tuple[int, ...]:
    classes = (len(spec[split].classes) if split in spec else 0 for split in SPLITS)
    return *classes, sum(sum(split.counts) for split in spec.values())


def _index_records(paths: list[Path], title: str) -> tuple[np.ndarray, list[int], str]:
    """Returns where each record starts, each file's number of records, and a hash of them all.

    The hash covers the checksums that the records carry, so the images need not be read.
    """
    starts, digest = [], hashlib.sha256()
    for path in progress_bar(paths, title, unit="class"):
        offsets, checksums = tfrecords.index(path)
        if not len(offsets):
            raise InputError(f"{path} is empty. Convert {path.parent.name} again.")
        tfrecords.parse(path, tfrecords.read(path, 0), "image")  # This refuses other records.
        starts.append(offsets)
        digest.update(offsets.tobytes() + checksums.tobytes())
    return np.concatenate(starts), list(map(len, starts)), digest.hexdigest()
