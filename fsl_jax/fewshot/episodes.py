"""Seeded episodes, as rows of a split."""

from typing import NamedTuple

import numpy as np

from fsl_jax.data.store import Split
from fsl_jax.fewshot.protocol import Protocol


class Episodes(NamedTuple):
    """An episode's label for a class is its place on the second axis."""

    support: np.ndarray  # [episodes, ways, most shots]; fewer shots take the first ones.
    query: np.ndarray  # [episodes, ways, queries].


def sample_episodes(split: Split, protocol: Protocol) -> Episodes:
    """Draws classes, then images, without replacement.

    Asking for more episodes or more shots only adds to what fewer would give, so scores pair up.
    """
    rng = np.random.RandomState(protocol.seed)  # Unlike Generator's, its streams never change.
    starts, needed = split.starts, protocol.images_per_class
    rows = np.empty((protocol.episodes, protocol.ways, needed), np.int32)
    for episode in rows:
        for way, label in enumerate(rng.permutation(len(split.classes))[: protocol.ways]):
            episode[way] = starts[label] + rng.permutation(split.counts[label])[:needed]
    return Episodes(support=rows[..., protocol.queries :], query=rows[..., : protocol.queries])
