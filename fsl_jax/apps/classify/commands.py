"""`classify` and `embed`. Both read image files a chunk at a time, so their memory is bounded."""

import collections
import csv
import itertools
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tqdm.auto import tqdm

from fsl_jax import devices, files, outputs
from fsl_jax.apps.classify.contact_sheet import Sheet
from fsl_jax.apps.classify.estimator import FewShotClassifier
from fsl_jax.apps.classify.reading import Chunk, embed_chunks, list_images, reader_for
from fsl_jax.data.formats.label_csv import as_text
from fsl_jax.data.formats.pictures import LabelledImage
from fsl_jax.data.formats.tree import walk
from fsl_jax.data.labels import describe_classes, list_labelled
from fsl_jax.data.reading import say
from fsl_jax.errors import InputError
from fsl_jax.evaluation.encoder import Encoder, Models, load_models
from fsl_jax.models.model import Model

_RANKS = 3  # A row names the likeliest class and two runners-up.


class Summary(NamedTuple):
    images: int
    unreadable: int
    classifier: FewShotClassifier | None = None


def classify(
    model: Models,
    support: files.PathLike,
    images: files.PathLike,
    output: files.PathLike,
    *,
    sheet: files.PathLike | None = None,
    class_depth: int | None = None,
    **settings: Any,
) -> Summary:
    """Names the class of every image, in a CSV file. An earlier one is kept beside it.

    Args:
        support: a folder with a folder of images for each class, or a CSV file of labels.
        images: a folder or a file. One that cannot be read gets a row with an `error`.
        sheet: an HTML file for thumbnails of the predictions.
        class_depth: the levels of folders that name a class: 2 for alphabet/character.
        settings: `classifier`, `centre` and `views`, as for `FewShotClassifier`.
    """
    paths = list_images(images)
    pictures = _list_support(files.local_path(support), files.local_path(images), class_depth)
    table = _output(output, ".csv", files.local_path(support))
    page = _output(sheet, ".html") if sheet else None
    classifier = FewShotClassifier(model, **settings)
    classifier.fit(pictures, labels := [each.label for each in pictures])
    say([describe_classes(collections.Counter(labels), str(support))])
    names = classifier.classes_.tolist()
    ranks, thumbnails, unreadable = min(_RANKS, len(names)), Sheet(pictures), 0
    # Excel takes a file for UTF-8 only with a byte-order mark, which can upset other readers.
    encoding = "utf-8" if all(map(str.isascii, [*names, *paths])) else "utf-8-sig"
    with (
        outputs.replacing(table) as temporary,
        temporary.open("w", encoding=encoding, errors="backslashreplace", newline="") as file,
    ):
        rows = csv.writer(file)
        runners_up = (f"{key}_{n + 1}" for n in range(1, ranks) for key in ("label", "probability"))
        rows.writerow(["image", "label", "probability", *runners_up, "error"])
        for chunk_paths, (features, errors) in _chunks(classifier.encoder_, paths):
            answers = iter(classifier.probabilities_of(features))
            for path, error in zip(chunk_paths, errors, strict=True):
                if error:
                    unreadable += 1
                    rows.writerow([as_text(path), *[""] * 2 * ranks, as_text(error)])
                    thumbnails.add_unreadable(path)
                    continue
                probabilities = next(answers)
                best = np.argsort(-probabilities, kind="stable")[:ranks]
                ranked = ((as_text(names[n]), f"{probabilities[n]:.4f}") for n in best)
                rows.writerow([as_text(path), *itertools.chain(*ranked), ""])
                thumbnails.add(path, names[best[0]], probabilities[best[0]])
    if page:
        outputs.write(page, thumbnails.html())
    return Summary(len(paths), unreadable, classifier)


def embed(model: Model | files.PathLike, images: files.PathLike, output: files.PathLike) -> Summary:
    """Writes an npz file of `paths` and their pooled `features`, and the `unreadable` paths."""
    paths, target = list_images(images), _output(output, ".npz")
    devices.keep_compiled()
    encoder, read, unreadable = Encoder(load_models(model)), list[str](), list[str]()
    # The features go through a scratch file, so that they need not fit in memory.
    with tempfile.TemporaryFile(dir=target.parent) as scratch:
        for chunk_paths, (features, errors) in _chunks(encoder, paths):
            scratch.write(features.tobytes())
            for path, error in zip(chunk_paths, errors, strict=True):
                (unreadable if error else read).append(path)
        scratch.flush()
        features = np.memmap(scratch, np.float32, "r", shape=(len(read), encoder.width))
        with outputs.replacing(target) as temporary, temporary.open("wb") as file:
            np.savez(file, paths=read, features=features, unreadable=np.array(unreadable, str))
    return Summary(len(paths), len(unreadable))


def _list_support(support: Path, images: Path, class_depth: int | None) -> list[LabelledImage]:
    """Lists the labelled images. The folder to classify is left out if it lies among them."""
    tree = walk(support, images) if support.is_dir() else None
    pictures = list_labelled(support, class_depth=class_depth, tree=tree)
    if any(picture.split for picture in pictures):
        raise InputError(
            f"the support {support} has splits. Give the one that holds the labelled classes."
        )
    return pictures


def _chunks(encoder: Encoder, paths: Sequence[str]) -> Iterator[tuple[Sequence[str], Chunk]]:
    """Embeds the paths in chunks, and reports unreadable ones. It fails if none can be read."""
    done, reader = 0, reader_for(encoder)
    with tqdm(total=len(paths), unit="image", leave=False, delay=2, disable=None) as bar:
        for chunk in embed_chunks(encoder, reader.read(paths)):
            if len(reader.errors) == len(paths):
                reader.refuse_errors()
            for error in filter(None, chunk.errors):
                bar.write(error, file=sys.stderr)
            yield paths[done : (done := done + len(chunk.errors))], chunk
            bar.update(len(chunk.errors))
    say(reader.notes())


def _output(path: files.PathLike, suffix: str, *inputs: Path) -> Path:
    """Checks an output's path. The suffix keeps it from replacing an image or a model's file."""
    if (place := files.local_path(path)).is_dir() or place.suffix.lower() != suffix:
        raise InputError(f"the output {place} must end in {suffix}, and be no folder.")
    outputs.check(place, inputs)
    return place
