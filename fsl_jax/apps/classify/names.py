"""What the classes' names say about a photo, for a model that reads text.

The support shows how far the names can be trusted: all together, and then each by itself.
"""

import contextlib
import hashlib
import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import expit, softmax

from fsl_jax.apps.classify.cache import Cache
from fsl_jax.apps.classify.strangers import class_means
from fsl_jax.evaluation.encoder import Encoder
from fsl_jax.evaluation.means import unit_rows

# A name's logit is a weight times its cosine to the photo. SigLIP itself is trained with about 110.
_WEIGHTS = np.linspace(0, 200, 41)
# Before the support is seen, the weight is most likely 0, and else equally likely to be any.
_LOG_PRIOR = np.log(np.where(_WEIGHTS == 0, 0.9, 0.1 / (len(_WEIGHTS) - 1)))
_LOG_ODDS_OF_A_NAME = 2.0  # If the names fit as a whole, a single one most likely fits too.
_WRONG_SHARE = 0.05  # The share of images whose name may say nothing about them.
_CENTRING = 0.75  # Some names are near every photo. This share of a name's mean cosine is removed.


class NameLogits(NamedTuple):
    """A linear function from features to the term that the names add to the logits."""

    weights: np.ndarray  # [ways, D]
    bias: np.ndarray  # [ways]

    def __call__(self, features: np.ndarray) -> np.ndarray:
        return features @ self.weights.T + self.bias


def embed_names(encoder: Encoder, classes: Sequence[object], *, cache: bool) -> np.ndarray | None:
    """[ways, D] vectors, whose products with unit features are the cosines to the names."""
    readers = [number for number, model in enumerate(encoder.models) if model.text]
    if not readers or not all(isinstance(name, str) for name in classes):
        return None
    text, texts = encoder.models[readers[0]].text, [in_words(str(name)) for name in classes]
    assert text
    with contextlib.closing(Cache(cache)) as store:
        weights = store.content_of(str(text.weights_file))
        about = repr((weights and weights.digest, text.dtype))
        keys = {x: hashlib.sha256(f"{about} {x}".encode(errors="replace")).digest() for x in texts}
        rows = {x: store.get(key) if weights else None for x, key in keys.items()}
        if new := [x for x, row in rows.items() if not row]:
            for x, row in zip(new, text(new), strict=True):
                rows[x] = content = row.astype("<f4").tobytes()
                store.put(keys[x], content)
    vectors = np.zeros((len(texts), encoder.width), np.float32)
    own = unit_rows(np.stack([np.frombuffer(rows[x] or b"", "<f4") for x in texts]))
    vectors[:, encoder.columns[readers[0]]] = (
        own * math.hypot(*encoder.lengths) / encoder.lengths[readers[0]]
    )
    return vectors


def in_words(name: str) -> str:
    """Takes `012.Yellow_headedBlackbird` to `yellow headed blackbird`."""
    name = re.sub(r"^\d+[._ -]+(?=[^\W\d])", "", name.encode(errors="replace").decode())
    name = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", name)
    return " ".join(re.split(r"[\s_/]+", name)).strip().lower()


def weigh_names(vectors: np.ndarray, features: np.ndarray, labels: np.ndarray) -> NameLogits:
    """Weighs `embed_names`'s vectors by how well they alone classify the [N, D] support."""
    bias = -_CENTRING * class_means(features, labels).mean(axis=0) @ vectors.T
    cosines = (features @ vectors.T + bias).astype(float)
    logits = (weight := _weight(cosines, labels)) * cosines
    trust = expit(_LOG_ODDS_OF_A_NAME + _gain_of_each(logits, labels))[:, None]
    # With no name at all, a class would lose its photos to those that have one. So a class whose
    # own name does not fit borrows the names that fit it best.
    borrowed = softmax(class_means(logits, labels), axis=1)
    mixture = trust * np.eye(len(vectors)) + (1 - trust) * borrowed
    # With more shots the photos say more, and what the names add is less and less new.
    mixture *= weight * len(vectors) / len(labels)
    return NameLogits((mixture @ vectors).astype(np.float32), mixture @ bias)


def _weight(cosines: np.ndarray, labels: np.ndarray) -> float:
    """The posterior mean of the weight. A few wrong names must not spoil it for the others."""
    rows, guess = np.arange(len(labels)), _WRONG_SHARE / cosines.shape[1]
    right = np.array([softmax(each * cosines, axis=1)[rows, labels] for each in _WEIGHTS])
    fits = np.log((1 - _WRONG_SHARE) * right + guess).sum(axis=1)
    return float(softmax(fits + _LOG_PRIOR) @ _WEIGHTS)


def _gain_of_each(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """For each class, how much its column adds to the log-likelihood, against one of zeros."""
    values = np.exp(logits)
    totals = values.sum(axis=1, keepdims=True)
    own = np.bincount(labels, logits[np.arange(len(labels)), labels])
    return own - np.log(totals / ((totals - values).clip(min=0) + 1)).sum(axis=0)
