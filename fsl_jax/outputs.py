"""Files that the user names as outputs. Writing one never loses what was there before."""

import contextlib
import filecmp
import itertools
import mimetypes
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from fsl_jax import files
from fsl_jax.errors import InputError, log

# Each key marks a folder as one of ours. Its value lists the files that this folder needs.
_PROTECTED = {
    "model.json": ("model.json", "weights.safetensors"),
    "metrics.jsonl": ("config.json", "metrics.jsonl"),
    "manifest.json": ("manifest.json",),
    "classifier.json": ("classifier.json", "support.npz"),
    "store.json": ("store.json", "*.npy"),
}


def check(path: Path, inputs: Iterable[files.PathLike] = ()) -> None:
    """Refuses an output that cannot be written, before any work is done. Makes its folder."""
    if path.is_dir():
        raise InputError(f"the output {path} is a folder. Name a file.")
    image = (mimetypes.guess_type(path.name)[0] or "").startswith("image/")
    if (image or os.path.realpath(path) in map(os.path.realpath, inputs)) and path.exists():
        raise InputError(f"the output {path} is an image or an input. Name another file.")
    for marker, patterns in _PROTECTED.items():
        if any(map(path.match, patterns)) and (path.parent / marker).exists():
            raise InputError(
                f"the output {path} is part of a run, a model or prepared data. Name another file."
            )
    files.make_folder(path.parent)


def checked(path: files.PathLike, suffix: str, *inputs: files.PathLike) -> Path:
    """A local output, after `check`. The suffix keeps it from replacing an image or a model."""
    if (place := files.local_path(path)).is_dir() or place.suffix.lower() != suffix:
        raise InputError(f"the output {place} must end in {suffix}, and be no folder.")
    check(place, map(files.local_path, inputs))
    return place


def write(path: Path, content: bytes) -> None:
    if path.exists() and path.read_bytes() != content:
        keep_earlier(path)
    files.write(path, content)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Like `write`, for a local file of any size: yields a temporary name to write it under."""
    with files.replacing(path) as temporary:
        yield temporary
        if path.exists() and not filecmp.cmp(path, temporary, shallow=False):
            keep_earlier(path)


def keep_earlier(path: Path) -> None:
    """Renames `labels.csv` to the first free name of `labels.1.csv`, `labels.2.csv` and so on."""
    names = (path.with_name(f"{path.stem}.{n}{path.suffix}") for n in itertools.count(1))
    kept = next(name for name in names if not name.exists())
    path.rename(kept)
    log.info(f"The earlier {path} is kept as {kept}")
