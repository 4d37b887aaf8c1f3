"""The page on which the user reviews and corrects predictions. templates/review.js runs it."""

import contextlib
import hashlib
import os
from pathlib import Path
from typing import Any

import numpy as np

from fsl_jax.apps import page
from fsl_jax.apps.classify.cache import Cache
from fsl_jax.apps.classify.learner import Learner
from fsl_jax.apps.classify.predictions import Predictions
from fsl_jax.apps.classify.suggestions import suggest
from fsl_jax.apps.classify.support import Support
from fsl_jax.data.decoding import open_rgb
from fsl_jax.data.formats.label_csv import MISSING
from fsl_jax.data.images import decode_each
from fsl_jax.errors import InputError

MOST_PHOTOS = 30_000  # Of more, the page has the most doubtful. Browsers refuse far larger files.
_SUGGESTIONS = 60
_STRANGE = 0.95  # The novelty from which a photo is shown as a stranger, unless `reject` is set.
# Pictures are nearly all of the file, so only the photos that need a close look are large.
_SMALL_SIDE, _LARGE_SIDE, _MOST_LARGE = 160, 512, 400
_FLUSH_EVERY = 256


def render(
    path: Path,
    predictions: Predictions,
    support: Support,
    learner: Learner,
    reject: float,
    cache: bool,
) -> bytes:
    """The page that will be written to `path`. It names photos by their absolute paths."""
    sure = predictions.probabilities.max(axis=1)
    asked = np.flatnonzero(~predictions.given)
    rows = np.sort(asked[np.argsort(sure[asked], kind="stable")[:MOST_PHOTOS]])
    features, probabilities = predictions.features[rows], predictions.probabilities[rows]
    suggested = suggest(learner.features, learner.labels, features, probabilities, _SUGGESTIONS)
    photos: list[dict[str, Any]] = [
        _photo(predictions.paths[row])
        | {
            "label": predictions.classes[predictions.probabilities[row].argmax()],
            "probability": round(float(sure[row]), 4),
            "novelty": round(float(predictions.novelty[row]), 4),
        }
        for row in rows
    ]
    photos += [_photo(each.path) | {"given": each.label} for each in support.pictures[:MOST_PHOTOS]]
    by_need = dict.fromkeys([*suggested, *np.argsort(sure[rows]), *range(len(photos))])
    _add_pictures(photos, set(list(by_need)[:_MOST_LARGE]), cache)
    data = {
        "key": "fsl_jax " + hashlib.sha256(os.fsencode(path.resolve())).hexdigest(),
        "classes": predictions.classes,
        "photos": photos,
        "left_out": len(asked) - len(rows),
        "suggested": suggested.tolist(),
        "strange": 1 - reject if reject else _STRANGE,
        "corrections": [(_photo(each.path)["path"], each.label) for each in support.corrections],
        "errors": list(filter(None, predictions.errors.values())),
        "missing": sorted(MISSING),
    }
    return page.render("review.html", data=data)


def _photo(path: str) -> dict[str, Any]:
    return {"path": os.path.abspath(path), "name": Path(path).name, "given": None}  # noqa: PTH100


def _add_pictures(photos: list[dict[str, Any]], large: set[int], enabled: bool) -> None:
    def picture(number: int) -> str | None:
        path, side = photos[number]["path"], _LARGE_SIDE if number in large else _SMALL_SIDE
        content = cache.content_of(path)
        key = content and b"picture %d " % side + content.digest
        if not (jpeg := key and cache.get(key)):
            try:
                jpeg = page.small_jpeg(open_rgb(path, enough=side), side, quality=75)
            except InputError:  # The file has gone since it was classified.
                return None
            if key and content and content.is_unchanged():
                cache.put(key, jpeg)
        if not number % _FLUSH_EVERY:
            cache.flush()
        return page.data_url(jpeg, "jpeg")

    with contextlib.closing(Cache(enabled)) as cache:
        for photo, url in zip(photos, decode_each(picture, range(len(photos))), strict=True):
            photo["picture"] = url
