"""Finds the user's images, and embeds any number of them a chunk at a time."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from fsl_jax import files
from fsl_jax.data.decoding import SUFFIXES
from fsl_jax.data.formats.tree import find, walk
from fsl_jax.data.reading import ImageReader, say
from fsl_jax.errors import InputError, some
from fsl_jax.evaluation.encoder import Encoder

_CHUNK = 512


class Chunk(NamedTuple):
    features: np.ndarray  # There is a row for each image that could be read.
    errors: list[str | None]  # For each image, None or the reason why it could not be read.


def list_images(path: files.PathLike) -> list[str]:
    """One file, or the images at any depth in a folder, in order."""
    place = files.local_path(path)
    if not place.exists():
        raise InputError(f"{place} does not exist.")
    if not place.is_dir():
        return [str(place)]
    if not (paths := find(tree := walk(place), *SUFFIXES)):
        raise InputError(f"{place} holds no images.")
    if others := [x for names in tree.values() for x in names if not x.lower().endswith(SUFFIXES)]:
        say([f"Left out of {place}, as not images: {some(others)}"])
    return [str(each) for each in paths]


def reader_for(encoder: Encoder) -> ImageReader:
    return ImageReader([model.preprocessing.fit for model in encoder.models])


def embed_chunks(encoder: Encoder, decoded: Iterator[list[np.ndarray] | str]) -> Iterator[Chunk]:
    """Embeds what an `ImageReader` yields: for each image, each model's pixels or an error."""
    while chunk := list(itertools.islice(decoded, _CHUNK)):
        readable = (each for each in chunk if not isinstance(each, str))
        by_model = [np.stack(pixels) for pixels in zip(*readable, strict=True)]
        features = encoder(*by_model) if by_model else np.empty((0, encoder.width), np.float32)
        yield Chunk(features, [each if isinstance(each, str) else None for each in chunk])


def embed_all(encoder: Encoder, reader: ImageReader, images: Iterable[Any]) -> np.ndarray:
    """The [N, D] features. After an unreadable image, the rest are only checked for the error."""
    decoded = (each for each in reader.read(images) if not reader.errors)
    parts = [chunk.features for chunk in embed_chunks(encoder, decoded)]
    reader.refuse_errors()
    if not parts:
        raise InputError("there are no images.")
    return np.concatenate(parts)
