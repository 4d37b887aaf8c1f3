"""Writes the features of image files. It reads a chunk at a time, so its memory is bounded."""

import tempfile
from typing import Any, NamedTuple

import numpy as np

from fsl_jax import devices, files, outputs
from fsl_jax.apps.classify.reading import Embedder, list_images
from fsl_jax.evaluation.encoder import Encoder, load_models
from fsl_jax.models.model import Model


class Summary(NamedTuple):
    images: int
    unreadable: int
    classifier: Any = None  # The `FewShotClassifier` that `classify` used.


def embed(
    model: Model | files.PathLike,
    images: files.PathLike,
    output: files.PathLike,
    *,
    cache: bool = True,
) -> Summary:
    """Writes an npz file of `paths` and their pooled `features`, and the `unreadable` paths."""
    paths, target = list_images(images), outputs.checked(output, ".npz")
    devices.keep_compiled()
    encoder, errors = Encoder(load_models(model)), list[str | None]()
    # The features go through a scratch file, so that they need not fit in memory.
    with tempfile.TemporaryFile(dir=target.parent) as scratch:
        for chunk in Embedder(encoder, cache=cache).chunks(paths):
            scratch.write(chunk.features.tobytes())
            errors += chunk.errors
        scratch.flush()
        failed = np.array(list(map(bool, errors)))
        read, unreadable = np.array(paths)[~failed], np.array(paths)[failed]
        features = np.memmap(scratch, np.float32, "r", shape=(len(read), encoder.width))
        with outputs.replacing(target) as temporary, temporary.open("wb") as file:
            np.savez(file, paths=read, features=features, unreadable=unreadable)
    return Summary(len(paths), len(unreadable))
