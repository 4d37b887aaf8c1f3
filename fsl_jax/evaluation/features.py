"""The features of those images of a split that episodes use. Each host embeds a part."""

import functools
from collections.abc import Callable, Iterator

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from tqdm.auto import tqdm

from fsl_jax import hosts
from fsl_jax.data.augment import Augment
from fsl_jax.data.split import Split
from fsl_jax.evaluation.encoder import Encoder
from fsl_jax.evaluation.protocol import Episodic
from fsl_jax.models.model import Model, batch_rows


def episode_features(
    encoder: Encoder, split: Split, support: np.ndarray, query: np.ndarray, by: Episodic
) -> tuple[np.ndarray, np.ndarray]:
    """[support, copies, D] and [query, D], for two sorted lists of rows."""
    if not (copies := by.support_copies):
        rows = np.union1d(support, query)
        features = plain_features(encoder, split, rows)
        return features[rows.searchsorted(support), None], features[rows.searchsorted(query)]
    # A copy's number fixes its augmentation, whichever other images the episodes happen to use.
    numbers = (support[:, None] * copies + np.arange(copies)).ravel()
    augment = functools.partial(_augment, by.support_augment, by.seed)
    known = _embed(encoder, split, numbers, augment, copies).reshape(len(support), copies, -1)
    return known, plain_features(encoder, split, query)


def plain_features(encoder: Encoder, split: Split, rows: np.ndarray | None = None) -> np.ndarray:
    """[rows, D], by default of all images."""
    rows = np.arange(len(split.images)) if rows is None else rows
    return _embed(encoder, split, rows, lambda _, images: images, copies=1)


def _embed(
    encoder: Encoder,
    split: Split,
    numbers: np.ndarray,
    change: Callable[[np.ndarray, np.ndarray], ArrayLike],
    copies: int,
) -> np.ndarray:
    """The features of numbered copies, of which each image has so many."""
    side = max(split.images.shape[1], *(each.preprocessing.image_size for each in encoder.models))

    def embed(own: np.ndarray) -> np.ndarray:
        def batches(_: Model) -> Iterator[ArrayLike]:
            cuts = list(batch_rows(own, side))
            for batch in tqdm(cuts, "embed", unit="batch", leave=False, delay=2, disable=None):
                rows, places = np.unique(batch // copies, return_inverse=True)  # Decodes each once.
                yield change(batch, split.images[rows][places])

        return encoder(batches)[: len(own)]

    return hosts.shared(embed, numbers)


@functools.partial(jax.jit, static_argnums=0)
def _augment(augment: Augment, seed: int, numbers: Array, images: Array) -> Array:
    keys = jax.vmap(jax.random.fold_in, (None, 0))(jax.random.key(seed), numbers)
    return jax.vmap(augment)(keys, images)
