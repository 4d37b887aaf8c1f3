"""The data sets that have a name, and how each becomes a store."""

import dataclasses
from collections.abc import Callable
from pathlib import Path

from fsl_jax import files
from fsl_jax.data import class_splits
from fsl_jax.data.sources import ImagesBySplit, cifar100, glyphs
from fsl_jax.data.store import Store, is_store, read_store, store_folder, write_store
from fsl_jax.errors import InputError, choose, some


@dataclasses.dataclass(frozen=True)
class Benchmark:
    """`read(source, data_dir)` gives its images; without a source it fetches or makes them."""

    classes: dict[str, list[str]]  # By split, like the next.
    images_per_class: dict[str, int]
    read: Callable[[Path | None, Path], ImagesBySplit]
    synthetic: bool = False


_SPLITS = ("train", "val", "test")


def _pool_cifar100(source: Path | None, data_dir: Path) -> ImagesBySplit:
    return dict.fromkeys(_SPLITS, cifar100.read_pooled(source, data_dir))


def _draw_glyphs(source: Path | None, data_dir: Path) -> ImagesBySplit:
    if source is not None:
        raise InputError("glyphs are drawn on the spot, and take no --source.")
    return dict.fromkeys(_SPLITS, glyphs.draw())


BENCHMARKS = {
    "cifar_fs": Benchmark(class_splits.CIFAR_FS, dict.fromkeys(_SPLITS, 600), _pool_cifar100),
    "fc100": Benchmark(class_splits.FC100, dict.fromkeys(_SPLITS, 600), _pool_cifar100),
    "cifar100": Benchmark(
        dict.fromkeys(("train", "test"), cifar100.CLASSES),
        {"train": 500, "test": 100},
        cifar100.read_parts,
    ),
    "glyphs": Benchmark(
        glyphs.CLASSES,
        dict.fromkeys(_SPLITS, glyphs.IMAGES_PER_CLASS),
        _draw_glyphs,
        synthetic=True,
    ),
}

# The classes and images of the splits that can be trained on, for planning without the data.
SIZES = {
    "cifar_fs": {"train": (64, 38_400), "val": (16, 9_600)},
    "fc100": {"train": (60, 36_000), "val": (20, 12_000)},
    "cifar100": {"train": (100, 50_000)},
    "mini_imagenet": {"train": (64, 38_400), "val": (16, 9_600)},
    "tiered_imagenet": {"train": (351, 448_695), "val": (97, 124_261)},
    "meta_dataset": {"train": (712, 915_249)},
}


def prepare(
    name: str, source: files.PathLike | None = None, *, data_dir: files.PathLike | None = None
) -> Store:
    """Reads a data set's images and writes its store. The same data again is a success.

    Args:
        name: "cifar_fs", "fc100", "cifar100" or "glyphs".
        source: CIFAR-100 as class folders or an official archive. If None, it is downloaded.
        data_dir: where stores live; by default `$FSL_JAX_DATA`, else the user's cache folder.
    """
    benchmark = _benchmark(name)
    path = None if source is None else files.local_path(source)
    if path is not None and not path.exists():
        raise InputError(f"the source {path} does not exist.")
    folder = store_folder(name, data_dir)
    files.make_folder(folder.parent)
    images = benchmark.read(path, folder.parent)

    where = path or f"the archive in {folder.parent / 'downloads'}"
    wanted = [(split, label) for split, labels in benchmark.classes.items() for label in labels]
    if missing := {label for split, label in wanted if label not in images[split]}:
        raise InputError(
            f"{where} has no images for {len(missing)} of {name}'s "
            f"{len({label for _, label in wanted})} classes: {some(missing)}. "
            "Give an official archive, or a folder with a folder for each class."
        )
    complete = True
    for split, label in wanted:
        count, full = len(images[split][label]), benchmark.images_per_class[split]
        complete &= count == full
        if count > full:
            raise InputError(
                f"{where} has {count} images of '{label}', but {name}'s {split} split has {full}. "
                "Does it hold two copies of the data?"
            )
    splits = {s: {c: images[s][c] for c in labels} for s, labels in benchmark.classes.items()}
    write_store(folder, splits, complete=complete, synthetic=benchmark.synthetic)
    return read_store(folder)


def open_data(name: str, data_dir: files.PathLike | None, *, fetch: bool = False) -> Store:
    """A data set's store. With `fetch`, one that is missing is prepared first."""
    benchmark = _benchmark(name)
    folder = store_folder(name, data_dir)
    if is_store(folder):
        return read_store(folder)
    if fetch or benchmark.synthetic:
        return prepare(name, data_dir=data_dir)
    raise InputError(
        f"{name} has not been prepared in {folder.parent}. "
        f"Run `fsl-jax prepare {name}`, or say where it is with --data_dir."
    )


def _benchmark(name: str) -> Benchmark:
    if name in SIZES.keys() - BENCHMARKS.keys():
        raise InputError(f"this version of fsl-jax can plan runs on {name}, but cannot read it.")
    return choose("data set", name, BENCHMARKS)
