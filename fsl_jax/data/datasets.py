"""Finds the store of a data set by its name: `prepare` writes one, and `open_data` opens it."""

import contextlib
import os
from pathlib import Path

from fsl_jax import files
from fsl_jax.data import meta_dataset, validate
from fsl_jax.data.benchmarks import BENCHMARKS, META_DATASET_SIZE, USER_DATA_SIZE
from fsl_jax.data.formats import download, glyphs, tfds
from fsl_jax.data.recognise import read_source
from fsl_jax.data.store import Store, data_folder, is_store, read_store
from fsl_jax.data.store_writer import store_writer
from fsl_jax.data.user_data import open_user_data, say_classes
from fsl_jax.errors import InputError, no_such_data, unknown
from fsl_jax.scratch import remove_abandoned

_NAMES = *BENCHMARKS, meta_dataset.NAME


def prepare(
    name: str,
    source: files.PathLike | None = None,
    *,
    csv_dir: files.PathLike | None = None,
    data_dir: files.PathLike | None = None,
) -> Store:
    """Reads a copy of a benchmark and writes its store. Preparing the same data again is fine.

    Args:
        name: a benchmark's name. A folder or `tfds:NAME` needs no preparing, but can be checked.
        source: a folder, an archive or `tfds:NAME`, in a form that docs/data.md lists. If None,
            CIFAR-100 is downloaded.
        csv_dir: Ravi's lists of miniImageNet's images, unless they are in `source`.
        data_dir: where stores live; by default `$FSL_JAX_DATA`, else the user's cache folder.
    """
    if csv_dir is not None and name != "mini_imagenet":
        raise InputError("only mini_imagenet takes `csv_dir`.")
    if name not in _NAMES and source is None:
        say_classes(store := open_data(name, data_dir, fetch=True))
        return store
    if name not in _NAMES:
        raise InputError(f"{unknown('benchmark', name, _NAMES)} Your own folder needs no `source`.")
    home = data_folder(data_dir)
    path = _locate_source(name, source, home)
    files.make_folder(home)
    remove_abandoned(home)
    if name == meta_dataset.NAME and path:
        meta_dataset.write_index(path, home / name)
        return open_data(name, data_dir)

    benchmark, lists = BENCHMARKS[name], None if csv_dir is None else files.local_path(csv_dir)
    with (
        read_source(benchmark, path, lists, home) if path else contextlib.nullcontext(glyphs.draw())
    ) as data:
        complete = validate.check_labels(benchmark, data, str(path))
        with store_writer(data, benchmark.size, home) as writer:
            splits = validate.assign_splits(benchmark, writer.classes, str(path))
            writer.write(home / name, splits, complete=complete, synthetic=not path, form=data.form)
    return read_store(home / name)


def open_data(
    name: files.PathLike,
    data_dir: files.PathLike | None,
    *,
    fetch: bool = False,
    size: int | None = None,
    split_seed: int = 0,
    class_depth: int | None = None,
) -> Store:
    """The store of a benchmark, a folder, a CSV file of labels or `tfds:NAME`.

    Args:
        fetch: download what is missing, if that can be done.
        size: the images' side, for Meta-Dataset and the user's own data. A benchmark's is fixed.
        split_seed: the seed that divides the user's classes into splits, if they come undivided.
        class_depth: the levels of the user's folders that name a class.
    """
    home = data_folder(data_dir)
    remove_abandoned(home)
    if not isinstance(name, str) or name not in _NAMES:
        name = os.fspath(name)
        if name.startswith(tfds.PREFIX):
            root = tfds.locate(name, fetch=fetch)
        elif (root := files.local_path(name)).exists():
            # A link to a CSV file is not followed, because its paths start from the link's folder.
            root = root.resolve() if root.is_dir() else root.parent.resolve() / root.name
            name = str(root)
        else:
            raise no_such_data(name, _NAMES)
        return open_user_data(name, root, home, size or USER_DATA_SIZE, split_seed, class_depth)
    if not is_store(home / name):
        if name == "glyphs" or (fetch and _can_download(name)):
            return prepare(name, data_dir=data_dir)
        source = "" if _can_download(name) else " with your copy as `source`"
        raise InputError(
            f"{name} has not been prepared in {home}. "
            f"Run `fsl-jax prepare {name}`{source}, or say where it is with `data_dir`."
        )
    if name == meta_dataset.NAME:
        return meta_dataset.read_index(home / name, size or META_DATASET_SIZE)
    return read_store(home / name)


def _can_download(name: str) -> bool:
    return name in BENCHMARKS and BENCHMARKS[name].images_from == "cifar100"


def _locate_source(name: str, source: files.PathLike | None, home: Path) -> Path | None:
    """The path of the copy, which is downloaded if need be. The glyphs have none."""
    if name == "glyphs":
        if source is not None:
            raise InputError("glyphs are drawn on the spot, and take no `source`.")
        return None
    if source is None and _can_download(name):
        return download.fetch_cifar100(home)
    if source is None:
        raise InputError(f"{name} cannot be downloaded. Give a copy as `source`: see docs/data.md.")
    if isinstance(source, str) and source.startswith(tfds.PREFIX):
        return tfds.locate(source, fetch=False)
    if not (path := files.local_path(source)).exists():
        raise InputError(f"the source {path} does not exist.")
    return path
