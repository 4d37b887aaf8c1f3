"""Writes the features of image files. It reads a chunk at a time, so its memory is bounded."""

import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fsl_jax import devices, files, outputs
from fsl_jax.apps.classify.reading import Embedder, list_images
from fsl_jax.errors import InputError
from fsl_jax.evaluation.encoder import Encoder, load_models
from fsl_jax.evaluation.features import plain_features
from fsl_jax.models.model import Model


class Summary(NamedTuple):
    images: int
    unreadable: int
    classifier: Any = None  # The `FewShotClassifier` that `classify` used.


def embed(
    model: Model | files.PathLike,
    images: files.PathLike | None = None,
    output: files.PathLike | None = None,
    *,
    data: files.PathLike | None = None,
    split: str | None = None,
    cache: bool = True,
    data_dir: files.PathLike | None = None,
) -> Summary:
    """Writes an npz file of pooled `features`, for either `images` or `data`.

    Args:
        images: a folder or a file. Their `paths` and the `unreadable` ones are written too, and
            their `labels` if they all lie directly in two or more folders.
        data, split: as for `evaluate`. The `labels` are written too, in the order of its episodes.
    """
    if output is None or (images is None) == (data is None) or (split and data is None):
        raise InputError("give an `output`, and either `images`, or `data` and its `split`.")
    if images is None:
        return _embed_split(model, data, split, outputs.checked(output, ".npz"), data_dir)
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
        folders = [Path(path).parent for path in read]
        arrays: Any = {"paths": read, "features": features, "unreadable": unreadable}
        if len(set(folders)) > 1 and {x.parent for x in folders} == {files.local_path(images)}:
            arrays["labels"] = np.array([folder.name for folder in folders])
        _write(target, arrays)
    return Summary(len(paths), len(unreadable))


def _embed_split(
    model: Model | files.PathLike,
    data: files.PathLike | None,
    split: str | None,
    target: Path,
    data_dir: files.PathLike | None,
) -> Summary:
    from fsl_jax.evaluation.evaluate import open_scored  # Photos need none of what it imports.

    devices.keep_compiled()
    encoder = Encoder(load_models(model))
    store, split = open_scored(encoder, data, split, None, data_dir)
    if store.sources:
        raise InputError(f"{store.name} has several sources, which one file cannot hold.")
    part = store.for_episodes(split)
    labels = np.array(part.classes)[part.labels]
    _write(target, {"features": plain_features(encoder, part), "labels": labels})
    return Summary(len(labels), 0)


def _write(target: Path, arrays: Any) -> None:
    with outputs.replacing(target) as temporary, temporary.open("wb") as file:
        np.savez(file, **arrays)
