"""From the name of some data to its store: `prepare` writes one, and `open_data` finds it."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from fsl_jax import files
from fsl_jax.data import meta_dataset, validate
from fsl_jax.data.benchmarks import BENCHMARKS, Benchmark
from fsl_jax.data.formats import Copy, archives, arrays, download, glyphs, tfds
from fsl_jax.data.formats.tree import walk
from fsl_jax.data.recognise import recognise
from fsl_jax.data.store import Store, data_folder, is_store, read_store
from fsl_jax.data.store_writer import piled
from fsl_jax.data.user_data import open_own, say_classes
from fsl_jax.errors import InputError, no_such_data, unknown
from fsl_jax.scratch import remove_abandoned, scratch_folder

_NAMES = *BENCHMARKS, meta_dataset.NAME
_OWN_SIZE, _META_DATASET_SIZE = 84, 128  # As in the configs.


def prepare(
    name: str,
    source: files.PathLike | None = None,
    *,
    csv_dir: files.PathLike | None = None,
    data_dir: files.PathLike | None = None,
) -> Store:
    """Reads a copy of a benchmark and writes its store. The same data again is a success.

    Args:
        name: a benchmark's. A folder or `tfds:NAME` needs no preparing, but is checked at 84 px.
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
    path, folder = _locate(name, source), data_folder(data_dir) / name
    files.make_folder(folder.parent)
    remove_abandoned(folder.parent)
    if name == meta_dataset.NAME and path:
        meta_dataset.write_index(path, folder)
        return open_data(name, data_dir)

    benchmark = BENCHMARKS[name]
    if _downloads(name):
        path = path or download.fetch_cifar100(folder.parent)
    lists = None if csv_dir is None else files.local_path(csv_dir)
    with _copy(benchmark, path, lists, folder.parent) as copy:
        complete = validate.check(benchmark, copy.parts, str(path))
        with piled(copy.parts, benchmark.size, folder.parent) as pile:
            splits = validate.arrange(benchmark, pile.classes, str(path))
            pile.write(folder, splits, complete=complete, synthetic=not path, form=copy.form)
    return read_store(folder)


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
        size: the images' side, for Meta-Dataset and the user's own data. Others have their own.
        split_seed: divides the user's classes, if they are not divided.
        class_depth: the levels of the user's folders that name a class.
    """
    home = data_folder(data_dir)
    remove_abandoned(home)
    if not isinstance(name, str) or name not in _NAMES:
        name = os.fspath(name)
        if name.startswith(tfds.PREFIX):
            root = tfds.locate(name, fetch=fetch)
        elif (root := files.local_path(name)).exists():
            # A list that is a link names images beside the link.
            root = root.resolve() if root.is_dir() else root.parent.resolve() / root.name
            name = str(root)
        else:
            raise no_such_data(name, _NAMES)
        size = size or _OWN_SIZE
        return open_own(name, root, home, size=size, split_seed=split_seed, class_depth=class_depth)
    if not is_store(home / name):
        if name == "glyphs" or (fetch and _downloads(name)):
            return prepare(name, data_dir=data_dir)
        source = "" if _downloads(name) else " --source=FOLDER"
        raise InputError(
            f"{name} has not been prepared in {home}. "
            f"Run `fsl-jax prepare {name}{source}`, or say where it is with `data_dir`."
        )
    if name == meta_dataset.NAME:
        return meta_dataset.read_index(home / name, size or _META_DATASET_SIZE)
    return read_store(home / name)


def _downloads(name: str) -> bool:
    return name in BENCHMARKS and BENCHMARKS[name].parent == "cifar100"


def _locate(name: str, source: files.PathLike | None) -> Path | None:
    if name == "glyphs" and source is not None:
        raise InputError("glyphs are drawn on the spot, and take no `source`.")
    if source is None:
        if name == "glyphs" or _downloads(name):
            return None
        raise InputError(f"{name} cannot be downloaded. Give a copy as `source`: see docs/data.md.")
    if isinstance(source, str) and source.startswith(tfds.PREFIX):
        return tfds.locate(source, fetch=False)
    if not (path := files.local_path(source)).exists():
        raise InputError(f"the source {path} does not exist.")
    return path


@contextlib.contextmanager
def _copy(
    benchmark: Benchmark, path: Path | None, csv_dir: Path | None, home: Path
) -> Iterator[Copy]:
    """The copy at `path`. Whatever reading it puts in `home` goes when the block ends."""
    if path is None:
        yield glyphs.draw()
        return
    with tempfile.TemporaryFile(dir=home) as scratch:
        # A pickle or a list is one of the copy's several files.
        if path.is_dir() or path.suffix.lower() in (*arrays.SUFFIXES, ".csv"):
            root = path.absolute() if path.is_dir() else path.absolute().parent
            yield recognise(benchmark, root, walk(root, home), csv_dir, scratch, path.absolute())
            return
        with scratch_folder(home) as root:
            archives.unpack(path, root)
            try:
                yield recognise(benchmark, root, walk(root), csv_dir, scratch)
            except InputError as error:  # The user knows the files by their archive.
                raise InputError(str(error).replace(str(root), str(path))) from error
