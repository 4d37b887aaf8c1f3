"""Meta-Dataset (Triantafillou et al., 2020). Its 210 GiB stay where they are; we store an index."""

import hashlib
import math
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from fsl_jax.data.decoding import open_rgb
from fsl_jax.data.formats import SPLITS, tfrecords
from fsl_jax.data.formats.meta_specs import SplitSpec, read_spec
from fsl_jax.data.images import decode_each, random_resized_crop, squash_unsmoothed
from fsl_jax.data.split import Hierarchy, LazyImages, Split
from fsl_jax.data.store import Draft, Store, describe, describing, drafting, map_array
from fsl_jax.errors import InputError

NAME = "meta_dataset"
_BASE = "ilsvrc_2012"  # The only source whose training classes are used.
_SPEC = "dataset_spec.json"
# Each source's train, val and test classes, and its images.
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
        def decode(place: int) -> np.ndarray:
            row, size = rows[place], self.shape[1]
            path, start = self._paths[self._ends.searchsorted(row, "right")], int(self._starts[row])
            (content,) = tfrecords.parse(path, tfrecords.read(path, start), "image")
            image = open_rgb(f"the record at byte {start:,} of {path}", content)
            if crops is None:
                return squash_unsmoothed(image, size)
            return random_resized_crop(image, size, np.random.default_rng(crops[place]))

        # Crops are made in loader workers, which have all the cores between them.
        images = (decode_each if crops is None else map)(decode, range(len(rows)))
        return np.array(list(images), np.uint8).reshape(-1, *self.shape[1:])


def write_index(source: Path, folder: Path) -> None:
    root = _find_root(source)
    specs = {name: read_spec(root / name / _SPEC) for name in SOURCES if (root / name).is_dir()}
    complete = {name: _totals(spec) for name, spec in specs.items()} == SOURCES
    with drafting(folder) as draft:
        splits: dict[str, dict[str, Any]] = {}
        for name, spec in specs.items():
            for split, own in spec.items():
                if split != "train" or name == _BASE:
                    entry = _index(draft, f"{name}.{split}", root / name, own)
                    splits.setdefault(split, {})[name] = entry
                    complete &= entry["counts"] == own.counts
        facts = {"complete": complete, "synthetic": False, "form": "converted records"}
        records = (root / n / f for own in splits.values() for n in own for f in own[n]["files"])
        facts["newest_record_ns"] = max((path.stat().st_mtime_ns for path in records), default=0)
        draft.description = facts | {"records": str(root.resolve()), "sources": splits}


def read_index(folder: Path, size: int) -> Store:
    with describing(folder):
        return _read_index(folder, size)


def _read_index(folder: Path, size: int) -> Store:
    description = describe(folder)
    newest = description.get("newest_record_ns", math.inf)
    sources: dict[str, dict[str, Split]] = {}
    for split, entries in description["sources"].items():
        for name, entry in entries.items():
            paths = [Path(description["records"], name, file) for file in entry["files"]]
            # Reading all the records would take an hour, so their sizes and times stand for them.
            for path, length in zip(paths, entry["bytes"], strict=True):
                status = path.stat() if path.is_file() else None
                if not status or status.st_size != length or status.st_mtime_ns > newest:
                    raise InputError(
                        f"{path} has moved or changed since it was prepared. "
                        f"Run `fsl-jax prepare {NAME} --source=FOLDER` again."
                    )
            index = folder / f"{name}.{split}.npy"
            starts = map_array(folder, index.stem)
            if "starts_crc32" in entry and zlib.crc32(starts.data) != entry["starts_crc32"]:
                raise InputError(f"{index} has changed. Run `fsl-jax prepare {NAME}` again.")
            counts, related = np.array(entry["counts"]), entry["hierarchy"]
            images = Records(paths, counts, starts, size)
            hierarchy = related and Hierarchy(tuple(map(tuple, related[0])), related[1])
            own = Split(f"{name} {split}", images, tuple(entry["classes"]), counts, hierarchy)
            sources.setdefault(split, {})[name] = own
    splits = {split: own[_BASE] for split, own in sources.items() if _BASE in own}
    facts = {key: description[key] for key in ("fingerprint", "complete", "synthetic", "form")}
    return Store(NAME, folder, splits=splits, sources=sources, **facts)


def _find_root(source: Path) -> Path:
    """The folder of the sources' folders: the one given, the one above it, or one in it."""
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
    return *classes, sum(sum(own.counts) for own in spec.values())


def _index(draft: Draft, name: str, folder: Path, spec: SplitSpec) -> dict[str, Any]:
    """Writes where a split's records start. The checksums in them stand for their images."""
    starts, digest = [], hashlib.sha256()
    for file in tqdm(spec.files, name, unit="class", leave=False, delay=2, disable=None):
        own, checksums = tfrecords.index(folder / file)
        if not len(own):
            raise InputError(f"{folder / file} is empty. Convert {folder.name} again.")
        tfrecords.parse(folder / file, tfrecords.read(folder / file, 0), "image")
        starts.append(own)
        digest.update(own.tobytes() + checksums.tobytes())
    np.save(draft.array_file(name), joined := np.concatenate(starts))
    entry = spec._asdict() | {"counts": [len(own) for own in starts]}
    draft.contents[name] = [entry, digest.hexdigest()]
    lengths = [(folder / file).stat().st_size for file in spec.files]
    return entry | {"bytes": lengths, "starts_crc32": zlib.crc32(joined.data)}
