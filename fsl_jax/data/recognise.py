"""Works out which kind of copy of a benchmark a folder holds."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from fsl_jax.data.benchmarks import Benchmark
from fsl_jax.data.class_splits import CIFAR100_NAMES
from fsl_jax.data.formats import SPLITS, SourceData, archives, arrays, cifar_archive, ravi, tfds
from fsl_jax.data.formats.pictures import LabelledImage, in_class_folders
from fsl_jax.data.formats.tree import Tree, find, walk
from fsl_jax.data.reading import read_pictures
from fsl_jax.data.validate import NOT_TIMM, SEE_DOCS
from fsl_jax.errors import InputError, some
from fsl_jax.scratch import scratch_folder


@contextlib.contextmanager
def read_source(
    benchmark: Benchmark, path: Path, csv_dir: Path | None, data_dir: Path
) -> Iterator[SourceData]:
    """Reads the copy at `path`. The temporary files in `data_dir` are removed after the block."""
    with tempfile.TemporaryFile(dir=data_dir) as scratch:
        if path.is_dir() or path.suffix.lower() in (*arrays.SUFFIXES, ".csv"):
            yield _recognise(benchmark, path.absolute(), csv_dir, scratch, data_dir)
            return
        with scratch_folder(data_dir) as unpacked:
            archives.unpack(path, unpacked)
            try:
                yield _recognise(benchmark, unpacked, csv_dir, scratch, data_dir)
            except InputError as error:  # Name the archive, and not the scratch folder.
                raise InputError(str(error).replace(str(unpacked), str(path))) from error


def _recognise(
    benchmark: Benchmark, path: Path, csv_dir: Path | None, scratch: IO[bytes], data_dir: Path
) -> SourceData:
    # A pickle, npz or CSV file is only one of a copy's files, so its folder is read.
    root = path if path.is_dir() else path.parent
    tree = walk(root, data_dir)
    is_cifar = benchmark.images_from == "cifar100"
    if is_cifar and (source := cifar_archive.read(tree, scratch)):
        return source
    hint = benchmark.name.removesuffix("_imagenet").replace("_", "")
    paths = arrays.find_files(tree, root, hint, path) if benchmark.is_few_shot else {}
    if len(paths) == len(SPLITS):
        return arrays.read(paths, benchmark.classes, benchmark.size, scratch)

    records = tfds.find_folder(tree)
    pictures = tfds.list_pictures(records) if records else list(in_class_folders(tree))
    if pictures:
        form, pictures = _select_pictures(benchmark, pictures, tree, csv_dir)
        form = "TFDS" if records and form == "image folders" else form
        source, _ = read_pictures(form, pictures, benchmark.size, resize=not is_cifar)
        return source
    if paths:
        absent = " or ".join(split for split in SPLITS if split not in paths)
        raise InputError(f"{min(paths.values())} has no {absent} file beside it. Put that there.")
    if benchmark.name == "mini_imagenet" and find(tree, ".parquet", ".arrow"):
        raise InputError(f"{root} holds Hugging Face's tables. {NOT_TIMM}")
    if packed := find(tree, ".tar", ".tar.gz", ".tgz", ".zip"):
        raise InputError(
            f"{root} holds only archives ({some(path.name for path in packed)}). "
            "Give one of them as the source, or unpack each into a folder of its name."
        )
    return SourceData("nothing")


def _select_pictures(
    benchmark: Benchmark, pictures: list[LabelledImage], tree: Tree, csv_dir: Path | None
) -> tuple[str, list[LabelledImage]]:
    """Returns the form of a copy of single images, and the images that belong to the benchmark."""
    classes = benchmark.split_of_class
    of_its_classes = [picture for picture in pictures if picture.label in classes]
    if benchmark.images_from == "cifar100":
        return "image folders", of_its_classes

    is_mini = benchmark.name == "mini_imagenet"
    if is_mini and (lists := ravi.find_lists(walk(csv_dir) if csv_dir else tree)):
        return ravi.select(lists, pictures)
    if csv_dir:
        raise InputError(f"{csv_dir} does not hold Ravi's train.csv, val.csv and test.csv.")
    divided = [picture for picture in pictures if picture.split]
    original = [picture for picture in pictures if ravi.ILSVRC_NAME.fullmatch(picture.name)]
    # ILSVRC's own `train` holds every class, and the files of its `val` have other names.
    if original and all(picture.split in (None, "train") for picture in original):
        kept = [picture._replace(split=None) for picture in original if picture.label in classes]
        if not is_mini:
            return "built from ILSVRC", kept
        if divided or len(kept) < len(original) or len(kept) > sum(benchmark.images.values()):
            raise InputError(
                f"{original[0].folder} is part of ILSVRC, and it takes Ravi's lists to find "
                "miniImageNet in that. Give the folder of the three CSV files as `csv_dir`."
            )
    labels = {picture.label for picture in divided}
    if len(cifar_labels := labels & set(CIFAR100_NAMES)) > len(labels) / 2:
        raise InputError(
            f"{divided[0].folder} is among classes of CIFAR-100 ({some(cifar_labels)}), "
            f"and {benchmark.name} is made of ILSVRC's. {SEE_DOCS}"
        )
    return "image folders", divided or of_its_classes
