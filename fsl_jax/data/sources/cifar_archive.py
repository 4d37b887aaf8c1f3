"""CIFAR-100's two official archives, binary and Python, packed or not."""

import contextlib
import gzip
import pickle
import tarfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath

import numpy as np

from fsl_jax.data.sources import ImagesBySplit, group_by_class
from fsl_jax.data.sources.pickles import load_plain
from fsl_jax.errors import InputError

_BINARY = {"train.bin", "test.bin", "fine_label_names.txt"}
_PYTHON = {"train", "test", "meta"}
_MAX_MEMBER_BYTES = 2**30  # The largest real one has 155 MB.


def read_packed(path: Path) -> ImagesBySplit:
    """Reads a tar file in memory; nothing is unpacked to disk."""
    members = {}
    with _blaming(path), tarfile.open(path) as tar:
        for member in tar:
            name = PurePosixPath(member.name).name
            if name in _BINARY | _PYTHON and member.isfile():
                if member.size > _MAX_MEMBER_BYTES:
                    raise ValueError(f"{name} is over 1 GiB")
                members[name] = tar.extractfile(member).read()  # type: ignore[union-attr]
        # gzip verifies its checksum only at the very end, which tarfile does not reach.
        while tar.fileobj.read(2**20):
            pass
        return _decode(members)


def find_unpacked(root: Path) -> Path | None:
    """`root` or a folder directly in it, if that holds an archive's files."""
    for marker in ("fine_label_names.txt", "meta"):
        for path in (*root.glob(marker), *sorted(root.glob(f"*/{marker}"))):
            if any((path.parent / name).is_file() for name in ("train.bin", "train")):
                return path.parent
    return None


def read_unpacked(folder: Path) -> ImagesBySplit:
    with _blaming(folder):
        paths = (folder / name for name in _BINARY | _PYTHON)
        return _decode({path.name: path.read_bytes() for path in paths if path.is_file()})


def _decode(members: Mapping[str, bytes]) -> ImagesBySplit:
    parts = {}
    for part in ("train", "test"):
        if members.keys() >= _BINARY:
            names = members["fine_label_names.txt"].decode().split()
            # A record is the coarse label, the fine label and the pixels.
            records = np.frombuffer(members[f"{part}.bin"], np.uint8).reshape(-1, 3074)
            labels, planes = records[:, 1], records[:, 2:]
        elif members.keys() >= _PYTHON:
            names = load_plain(members["meta"])["fine_label_names"]
            content = load_plain(members[part])
            labels = np.array(content["fine_labels"], int)
            planes = np.asarray(content["data"]).astype(np.uint8, casting="same_kind")
        else:
            raise ValueError("it holds other files")
        images = planes.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
        parts[part] = group_by_class(images, labels, names)
    return parts


@contextlib.contextmanager
def _blaming(path: Path) -> Iterator[None]:
    damage = (tarfile.TarError, gzip.BadGzipFile, zlib.error, pickle.UnpicklingError, EOFError)
    try:
        yield
    except PermissionError as error:
        raise InputError(f"cannot read {path}: permission denied.") from error
    except (*damage, ValueError, LookupError, TypeError) as error:
        cause = str(error).splitlines()[0].rstrip(":")
        raise InputError(
            f"{path} is not a whole CIFAR-100 archive ({cause}). "
            "Download cifar-100-binary.tar.gz or cifar-100-python.tar.gz again."
        ) from error
