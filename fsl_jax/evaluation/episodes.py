"""Seeded episodes, as rows of a split."""

from typing import NamedTuple

import numpy as np

from fsl_jax.data.split import Split
from fsl_jax.evaluation.protocol import MIN_WAYS, Protocol, UnevenProtocol

MAX_WAYS, MAX_SUPPORT = 50, 500  # Of an uneven episode.


class Episodes(NamedTuple):
    """An episode's label for a class is its place on the second axis."""

    support: np.ndarray  # [episodes, ways, most shots]; fewer shots take the first ones.
    query: np.ndarray  # [episodes, ways, queries].


def sample_episodes(split: Split, protocol: Protocol) -> Episodes:
    """Draws classes, then images, without replacement.

    Asking for more episodes or more shots only adds to what fewer would give, so scores pair up.
    """
    rng = np.random.RandomState(protocol.seed)  # Unlike Generator's, its streams never change.
    starts, needed, shots = split.starts, protocol.images_per_class, max(protocol.shots)
    rows = np.empty((protocol.episodes, protocol.ways, needed), np.int32)
    for episode in rows:
        for way, label in enumerate(rng.permutation(len(split.classes))[: protocol.ways]):
            drawn = starts[label] + rng.permutation(split.counts[label])[:needed]
            # A class that is short of distinct images repeats queries, never a support image.
            episode[way] = np.append(np.resize(drawn[:-shots], protocol.queries), drawn[-shots:])
    return Episodes(support=rows[..., protocol.queries :], query=rows[..., : protocol.queries])


def unbalanced_queries(split: Split, episodes: Episodes, seed: int) -> np.ndarray:
    """[episodes, ways × queries] other queries, shared among the classes by a Dirichlet(2) draw
    (Veilleux et al., 2021). What a small class cannot give, the others do."""
    rng, labels, starts = np.random.RandomState([seed, 1]), split.labels, split.starts
    queries = np.empty((len(episodes.query), episodes.query[0].size), np.int32)
    for support, query in zip(episodes.support, queries, strict=True):
        classes = labels[support[:, 0]]
        spare = split.capacities(support.shape[1])[classes] - support.shape[1]
        shares, counts = rng.dirichlet([2] * len(classes)), np.zeros(len(classes), int)
        while left := len(query) - counts.sum():
            open_shares = shares * (counts < spare)
            counts = (counts + rng.multinomial(left, open_shares / open_shares.sum())).clip(
                max=spare
            )
        pools = (starts[label] + rng.permutation(split.counts[label]) for label in classes)
        drawn = zip(pools, support, counts, strict=True)
        query[:] = np.concatenate(
            [np.resize(x[~np.isin(x, own)], count) for x, own, count in drawn]
        )
    return queries


class Episode(NamedTuple):
    """One with its own number of ways, and of shots for each."""

    support: np.ndarray  # [images].
    labels: np.ndarray  # [images] ways.
    query: np.ndarray  # [ways, queries].


def sample_uneven(split: Split, protocol: UnevenProtocol) -> list[Episode]:
    """Meta-Dataset's episodes (section 3.2 of Triantafillou et al., 2020).

    Images are drawn from the whole of a class. Reading them in order would fill Traffic Sign's
    episodes with neighbouring frames of one video.
    """
    rng, starts, episodes = np.random.RandomState(protocol.seed), split.starts, []
    for _ in range(protocol.episodes):
        classes = _draw_classes(rng, split)
        shots, queries = _draw_sizes(rng, split.counts[classes])
        rows = [
            starts[label] + _draw_distinct(rng, split.counts[label], queries + count)
            for label, count in zip(classes, shots, strict=True)
        ]
        support = np.concatenate([own[queries:] for own in rows])
        query = np.stack([own[:queries] for own in rows])
        episodes.append(Episode(support, np.arange(len(classes)).repeat(shots), query))
    return episodes


def _draw_classes(rng: np.random.RandomState, split: Split) -> np.ndarray:
    groups, whole = split.hierarchy or ((range(len(split.classes)),), False)
    group = groups[rng.randint(len(groups))]
    most = min(len(group), MAX_WAYS)
    return rng.permutation(group)[: most if whole else rng.randint(MIN_WAYS, most + 1)]


def _draw_sizes(rng: np.random.RandomState, counts: np.ndarray) -> tuple[np.ndarray, int]:
    """The shots of each class, and the queries of every one."""
    queries = min(10, counts.min() // 2)
    spare = counts - queries
    budget = min(MAX_SUPPORT, (np.floor(rng.uniform() * spare.clip(max=100)) + 1).sum())
    weights = counts * 2 ** rng.uniform(-1, 1, len(counts))
    shots = np.floor(weights / weights.sum() * (budget - len(counts))).astype(int) + 1
    return shots.clip(max=spare), queries


def _draw_distinct(rng: np.random.RandomState, count: int, size: int) -> np.ndarray:
    """Without replacement, and without shuffling all 300,000 images of a class of Quick Draw."""
    if count < 20 * size:
        return rng.permutation(count)[:size]
    drawn: dict[int, None] = {}
    while len(drawn) < size:
        drawn |= dict.fromkeys(rng.randint(count, size=size - len(drawn)).tolist())
    return np.array(list(drawn))
