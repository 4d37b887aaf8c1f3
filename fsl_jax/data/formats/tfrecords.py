"""TFRecord files of `tf.train.Example`s, read in any order and without TensorFlow."""

import array
import struct
from pathlib import Path
from typing import Any

import numpy as np

from fsl_jax.data.formats import reading_errors

# A record is its length, a checksum of that, its content, and a checksum of that.
_HEAD, _TAIL = 12, 4


def index(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Where each record starts, and its stored checksum. The records' content is not read."""
    starts, checksums = array.array("q"), array.array("L")
    with reading_errors(path, "TFRecord file"), path.open("rb") as file:
        start, end = 0, path.stat().st_size
        while start < end:
            starts.append(start)
            start += _HEAD + int.from_bytes(file.read(8), "little") + _TAIL
            if start > end:
                raise EOFError
            file.seek(start - _TAIL)
            checksums.extend(struct.unpack("<L", file.read(_TAIL)))
    return np.array(starts, "<i8"), np.array(checksums, "<u4")


def read(path: Path, start: int) -> bytes:
    with reading_errors(path, "TFRecord file"), path.open("rb") as file:
        file.seek(start)
        length = int.from_bytes(file.read(_HEAD)[:8], "little")
        if start + length > path.stat().st_size:
            raise EOFError
        return file.read(length)


def parse(path: Path, record: bytes, *keys: str) -> list[Any]:
    """The bytes or the integer under each key of a record. `path` is only for error messages."""
    from google.protobuf.message import DecodeError
    from tensorflow_datasets.proto.tf_example_generated_pb2 import Example  # Slow to import.

    with reading_errors(path, "file of records"):
        try:
            features = Example.FromString(record).features.feature
            lists = [
                features[key].bytes_list.value or features[key].int64_list.value for key in keys
            ]
            return [values[0] for values in lists]
        except (DecodeError, IndexError) as error:
            raise ValueError(f"a record has no {' or '.join(keys)}") from error
