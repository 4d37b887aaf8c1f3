"""Finds the user's images, and embeds any number of them a chunk at a time, each only once."""

import contextlib
import functools
import hashlib
import itertools
import os
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from tqdm.auto import tqdm

from fsl_jax import files
from fsl_jax.apps.classify.cache import Cache, Content
from fsl_jax.data.decoding import SUFFIXES
from fsl_jax.data.formats.pictures import LabelledImage
from fsl_jax.data.formats.tree import find, walk
from fsl_jax.data.images import decode_each
from fsl_jax.data.reading import ImageReader, ImageRecord, say
from fsl_jax.errors import InputError, some
from fsl_jax.evaluation.encoder import Encoder

_CHUNK = 64
# Raise it with any change to decoding or to a network that would make cached features wrong.
_CACHE_VERSION = 1
_RECORD = np.dtype([("digest", "V32"), ("blank", "?"), ("stack", "?"), ("unused", "V2")])


class Chunk(NamedTuple):
    features: np.ndarray  # There is a row for each image that could be read.
    errors: list[str | None]  # For each image, None or the reason why it could not be read.


class _Photo(NamedTuple):
    record: ImageRecord
    content: Content | None  # It is None unless the image is a file, and the cache is on.
    features: list[np.ndarray | None]  # Each model's, or None until it has been embedded.
    pixels: list[np.ndarray]  # Each model's input, unless all features were in the cache.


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


class Embedder:
    """Embeds one list of images. Its `reader` remembers what was noticed about them."""

    def __init__(self, encoder: Encoder, *, cache: bool):
        self._encoder, self._cache = encoder, Cache(cache)
        inputs = [model.preprocessing for model in encoder.models]
        # At twice the model's side, decoding a JPEG at a smaller scale leaves no trace.
        enough = 2 * max(each.shorter_side or each.image_size for each in inputs)
        self.reader = ImageReader([each.fit for each in inputs], enough=enough)
        self._keys = [
            hashlib.sha256(repr((_CACHE_VERSION, enough, key)).encode()).digest()
            for key in (encoder.keys if cache else [None] * len(inputs))
        ]

    @property
    def hashes(self) -> np.ndarray:
        """For each image that has been read, a number that its exact copies share."""
        return np.frombuffer(b"".join(each.digest[:8] for each in self.reader.seen), "<u8")

    def all(self, images: Sequence[Any]) -> np.ndarray:
        """The [N, D] features. After an unreadable image, the rest are only checked for errors."""
        if not images:
            raise InputError("there are no images.")
        parts = [self._embed(x).features for x in self._read(images) if not self.reader.errors]
        self.reader.refuse_errors()
        return np.concatenate(parts)

    def chunks(self, images: Sequence[Any]) -> Iterator[Chunk]:
        """Reports the images that cannot be read, and fails only if that is all of them."""
        for photos in self._read(images):
            if len(self.reader.errors) == len(images):
                self.reader.refuse_errors()
            for error in filter(None, (chunk := self._embed(photos)).errors):
                tqdm.write(error, file=sys.stderr)
            yield chunk
        say(self.reader.notes())

    def _read(self, images: Sequence[Any]) -> Iterator[list[_Photo | str]]:
        """Yields a chunk of photos and errors, while it decodes the next."""
        photos = decode_each(self._find_or_decode, enumerate(images))

        def next_chunk() -> list[_Photo | str]:
            return list(itertools.islice(photos, _CHUNK))

        with (
            contextlib.closing(self._cache),
            ThreadPoolExecutor(1) as background,
            tqdm(total=len(images), unit="image", leave=False, delay=2, disable=None) as bar,
        ):
            coming = background.submit(next_chunk)
            while chunk := coming.result():
                coming = background.submit(next_chunk)
                for each in chunk:
                    self.reader.note(each if isinstance(each, str) else each.record)
                yield chunk
                bar.update(len(chunk))

    def _find_or_decode(self, item: tuple[int, Any]) -> _Photo | str:
        number, image = item
        path = image.path if isinstance(image, LabelledImage) else image
        is_file = isinstance(path, str | os.PathLike)
        content = self._cache.content_of(os.fspath(path)) if is_file else None
        entries = [self._cache.get(key + content.digest) if content else None for key in self._keys]
        features = [
            np.frombuffer(x, "<f4", offset=_RECORD.itemsize) if x else None for x in entries
        ]
        if content and entries[0] and all(entries):
            fields: Any = np.frombuffer(entries[0], _RECORD, 1)[0].item()
            digest, blank, stack, _ = fields
            return _Photo(ImageRecord(content.path, digest, blank, stack), content, features, [])
        if isinstance(decoded := self.reader.decode((number, image)), str):
            return decoded
        return _Photo(decoded[0], content, features, decoded[1])

    @functools.cached_property
    def _placed(self) -> Encoder:
        return self._encoder.on_device()

    def _embed(self, chunk: list[_Photo | str]) -> Chunk:
        photos = [each for each in chunk if not isinstance(each, str)]
        errors = [each if isinstance(each, str) else None for each in chunk]
        if not photos:
            return Chunk(np.empty((0, self._encoder.width), np.float32), errors)
        for number, key in enumerate(self._keys):
            if not (new := [each for each in photos if each.features[number] is None]):
                continue
            pixels = np.stack([each.pixels[number] for each in new])
            for photo, row in zip(new, self._placed.part(number, pixels), strict=True):
                photo.features[number] = row
                if photo.content and photo.content.is_unchanged():
                    digest = hashlib.sha256(photo.pixels[number].tobytes()).digest()
                    record = np.array((digest, *photo.record[2:], b""), _RECORD)
                    entry = record.tobytes() + row.astype("<f4").tobytes()
                    self._cache.put(key + photo.content.digest, entry)
            self._cache.flush()
        parts = zip(*(each.features for each in photos), strict=True)
        return Chunk(self._encoder.join([np.stack(part) for part in parts]), errors)
