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
from fsl_jax.models.model import Model, batch_rows

_CHUNK = 512


class Chunk(NamedTuple):
    features: np.ndarray  # Of those of its images that could be read.
    errors: list[str | None]  # For each image, why it could not.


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
    """Embeds what the encoder's reader gives."""
    while chunk := list(itertools.islice(decoded, _CHUNK)):
        good = [each for each in chunk if not isinstance(each, str)]

        def batches(model: Model, good: list[Any] = good) -> Iterator[np.ndarray]:
            place = encoder.models.index(model)
            for rows in batch_rows(np.arange(len(good)), model.preprocessing.image_size):
                yield np.stack([good[row][place] for row in rows])

        features = encoder(batches)[: len(good)] if good else np.empty((0, encoder.width), "f")
        yield Chunk(features, [each if isinstance(each, str) else None for each in chunk])


def embed_all(encoder: Encoder, reader: ImageReader, images: Iterable[Any]) -> np.ndarray:
    """[N, D]. After an image that cannot be read, the rest are only checked, and all are named."""
    decoded = (each for each in reader.read(images) if not reader.errors)
    parts = [chunk.features for chunk in embed_chunks(encoder, decoded)]
    reader.refuse_errors()
    if not parts:
        raise InputError("there are no images.")
    return np.concatenate(parts)
