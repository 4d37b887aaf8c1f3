"""Image classification sets of TensorFlow Datasets. Reading a built one needs no TensorFlow."""

import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from fsl_jax.data.formats import progress_bar, reading_errors, split_named, tfrecords
from fsl_jax.data.formats.pictures import LabelledImage
from fsl_jax.data.formats.tree import Tree
from fsl_jax.errors import InputError, brief

PREFIX = "tfds:"


def locate(name: str, *, fetch: bool) -> Path:
    """The folder of `tfds:NAME` in `$TFDS_DATA_DIR`. With `fetch`, TFDS builds it if needed."""
    import tensorflow_datasets as tfds  # Slow to import.

    # Community data sets would be looked up on the network, and their code run.
    tfds.core.visibility.set_availables([tfds.core.visibility.DatasetType.TFDS_PUBLIC])
    data_set = name.removeprefix(PREFIX)
    try:
        builder = tfds.builder(data_set)
        if fetch and not builder.is_prepared():
            builder = tfds.builder(data_set, file_format="array_record")
            options = tfds.download.DownloadConfig(try_download_gcs=False)
            builder.download_and_prepare(download_config=options)
    except tfds.core.DatasetNotFoundError as error:
        raise InputError(f"TensorFlow Datasets has no data set '{data_set}'.") from error
    except Exception as error:  # Each builder is its own program, and many import TensorFlow.
        raise InputError(
            f"TensorFlow Datasets could not build {data_set} ({brief(error)}). "
            f"Run `tfds build {data_set}` where TensorFlow is installed, then try again."
        ) from error
    if not builder.is_prepared():
        raise InputError(f"{name} is not in {builder.data_dir}. Run `tfds build {data_set}`.")
    return Path(builder.data_dir)


def find_folder(tree: Tree) -> Path | None:
    """The built data set in a tree, if it has one."""
    markers = {"dataset_info.json", "features.json"}
    found = [folder for folder, names in tree.items() if markers <= set(names)]
    if len(found) > 1:
        raise InputError(f"both {found[0]} and {found[1]} hold a data set. Give one of them.")
    return found[0] if found else None


def list_pictures(folder: Path) -> list[LabelledImage]:
    """Lists the labelled images.

    If the set has a train, val or test split, others are left out, as they tend to repeat images.
    """
    import tensorflow_datasets as tfds

    with reading_errors(folder / "dataset_info.json", "description of a data set"):
        info = tfds.builder_from_directory(folder).info
    supervised = info.supervised_keys or (None, None)
    image = _find_feature(info, tfds.features.Image, supervised[0], "image")
    label = _find_feature(info, tfds.features.ClassLabel, supervised[1], "label")
    names = info.features[label].names
    keys = [label, *(["file_name"] if "file_name" in info.features else [])]
    usual = [name for name in info.splits if split_named(name)] or list(info.splits)
    shards = [(split, folder / name) for split in usual for name in info.splits[split].filenames]
    pictures = []
    for split, path in progress_bar(shards, "list", unit="file"):
        shard = str(path)
        for row, read in enumerate(_records(path, info.file_format.value)):
            number, *name = tfrecords.parse(path, read(), *keys)
            if number >= 0:  # An unlabelled image has -1.
                fetch = functools.partial(_image, path, read, image)
                file_name = name[0].decode(errors="replace") if name else str(row)
                pictures.append(
                    LabelledImage(split_named(split), names[number], shard, file_name, fetch)
                )
    return pictures


def _find_feature(info: Any, kind: type, *preferred: str | None) -> str:
    """The key of the first `preferred` feature that is of this kind, or else of the only one."""
    keys = [key for key, feature in info.features.items() if isinstance(feature, kind)]
    for choice in preferred:
        if choice in keys:
            return str(choice)
    if len(keys) != 1:
        raise InputError(f"{PREFIX}{info.name} does not have one image and one class an example.")
    return keys[0]


def _records(path: Path, file_format: str) -> Iterator[Callable[[], bytes]]:
    """For each record of a file, a function that reads it."""
    if file_format == "tfrecord":
        starts, _ = tfrecords.index(path)
        return (functools.partial(tfrecords.read, path, start) for start in starts.tolist())
    if file_format == "array_record":
        count = _array_records(path).num_records()
        return (functools.partial(_array_record, path, row) for row in range(count))
    raise InputError(f"{path} is in {file_format}. Build it with --file_format=array_record.")


@functools.lru_cache(maxsize=16)
def _array_records(path: Path) -> Any:
    from array_record.python.array_record_module import ArrayRecordReader

    reader = ArrayRecordReader(str(path), "readahead_buffer_size:0")
    if not reader.ok():
        raise InputError(f"{path} is missing or damaged. Build the data set again.")
    return reader


def _array_record(path: Path, row: int) -> bytes:
    try:
        return _array_records(path).read([row])[0]
    except RuntimeError as error:
        raise InputError(f"{path} is damaged. Build the data set again.") from error


def _image(path: Path, read: Callable[[], bytes], key: str) -> bytes:
    return tfrecords.parse(path, read(), key)[0]
