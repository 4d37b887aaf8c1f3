"""The data sets that have a name, and how each becomes a store."""

import dataclasses
from collections.abc import Callable
from pathlib import Path

from fsl_jax import files
from fsl_jax.data import class_splits
from fsl_jax.data.sources import ImagesByClass, cifar_archive, glyphs
from fsl_jax.data.sources.download import fetch_cifar100
from fsl_jax.data.sources.folders import read_class_folders
from fsl_jax.data.store import Store, is_store, read_store, store_folder, write_store
from fsl_jax.errors import InputError, choose


@dataclasses.dataclass(frozen=True)
class Benchmark:
    """`read(source, data_dir)` gives its images; without a source it fetches or makes them."""

    classes: dict[str, list[str]]
    images_per_class: int
    read: Callable[[Path | None, Path], ImagesByClass]
    synthetic: bool = False


def _read_cifar100(source: Path | None, data_dir: Path) -> ImagesByClass:
    source = source or fetch_cifar100(data_dir)
    if source.is_file():
        return cifar_archive.read_packed(source)
    if unpacked := cifar_archive.find_unpacked(source):
        return cifar_archive.read_unpacked(unpacked)
    names = {name for names in class_splits.CIFAR_FS.values() for name in names}
    return read_class_folders(source, names, size=32)


def _draw_glyphs(source: Path | None, data_dir: Path) -> ImagesByClass:
    if source is not None:
        raise InputError("glyphs are drawn on the spot, and take no --source.")
    return glyphs.draw()


BENCHMARKS = {
    "cifar_fs": Benchmark(class_splits.CIFAR_FS, 600, _read_cifar100),
    "fc100": Benchmark(class_splits.FC100, 600, _read_cifar100),
    "glyphs": Benchmark(glyphs.CLASSES, glyphs.IMAGES_PER_CLASS, _draw_glyphs, synthetic=True),
}


def prepare(
    name: str, source: files.PathLike | None = None, *, data_dir: files.PathLike | None = None
) -> Store:
    """Reads a data set's images and writes its store. The same data again is a success.

    Args:
        name: "cifar_fs", "fc100" or "glyphs".
        source: CIFAR-100 as class folders or an official archive. If None, it is downloaded.
        data_dir: where stores live; by default `$FSL_JAX_DATA`, else the user's cache folder.
    """
    benchmark = choose("data set", name, BENCHMARKS)
    path = None if source is None else files.local_path(source)
    if path is not None and not path.exists():
        raise InputError(f"the source {path} does not exist.")
    folder = store_folder(name, data_dir)
    files.make_folder(folder.parent)
    images = benchmark.read(path, folder.parent)

    where = path or f"the archive in {folder.parent / 'downloads'}"
    wanted = [label for labels in benchmark.classes.values() for label in labels]
    if missing := sorted(set(wanted) - set(images)):
        shown = ", ".join(missing[:5]) + (", ..." if len(missing) > 5 else "")
        raise InputError(
            f"{where} has no images for {len(missing)} of {name}'s {len(wanted)} classes: {shown}. "
            "Give an official archive, or a folder with a folder for each class."
        )
    counts = {label: len(images[label]) for label in wanted}
    for label, count in counts.items():
        if count > benchmark.images_per_class:
            raise InputError(
                f"{where} has {count} images of '{label}', but {name} has "
                f"{benchmark.images_per_class}. Does it hold two copies of the data?"
            )
    write_store(
        folder,
        {split: {c: images[c] for c in labels} for split, labels in benchmark.classes.items()},
        complete=min(counts.values()) == benchmark.images_per_class,
        synthetic=benchmark.synthetic,
    )
    return read_store(folder)


def open_data(name: str, data_dir: files.PathLike | None, *, fetch: bool = False) -> Store:
    """A data set's store. With `fetch`, one that is missing is prepared first."""
    benchmark = choose("data set", name, BENCHMARKS)
    folder = store_folder(name, data_dir)
    if is_store(folder):
        return read_store(folder)
    if fetch or benchmark.synthetic:
        return prepare(name, data_dir=data_dir)
    raise InputError(
        f"{name} has not been prepared in {folder.parent}. "
        f"Run `fsl-jax prepare {name}`, or say where it is with --data_dir."
    )
