"""Seeded episodes, as rows of a split."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fsl_jax.data.split import Split
from fsl_jax.evaluation.protocol import MIN_WAYS, Protocol
from fsl_jax.evaluation.solver import Tasks

# An uneven episode's most ways, support images, and queries of each class.
MAX_WAYS, MAX_SUPPORT, MAX_QUERIES = 50, 500, 10
_IMAGES_IN_MEMORY = 100_000  # With five copies and 512 features each, they take a gigabyte.


class Episodes(NamedTuple):
    """Episodes of one size. In each, a class's label is its place on the second axis."""

    support: np.ndarray  # [episodes, ways, most shots]; fewer shots take the first ones.
    query: np.ndarray  # [episodes, ways, queries].


def sample_tasks(split: Split, protocol: Protocol) -> dict[tuple[int, bool], Tasks]:
    """A protocol's tasks, by their number of shots and by whether their queries are balanced.

    A transductive classifier could profit from knowing that the classes have equally many queries,
    so it also gets unbalanced ones. Uneven tasks are listed under 0 shots.
    """
    if protocol.uneven:
        return {(0, True): sample_uneven(split, protocol)}
    episodes, count = sample_episodes(split, protocol), protocol.episodes
    tasks: dict[tuple[int, bool], Tasks] = {}
    classes = classes_of(split, episodes.support[..., 0])
    queries = {True: episodes.query.reshape(count, -1)}
    if protocol.transductive:
        queries[False] = unbalanced_queries(split, episodes, protocol.seed)
    for (balanced, query), shots in itertools.product(queries.items(), protocol.shots):
        support = episodes.support[..., :shots].reshape(count, -1)
        labels = np.broadcast_to(np.arange(protocol.ways).repeat(shots), support.shape)
        tasks[shots, balanced] = Tasks(classes, support, labels, query)
    return tasks


def classes_of(split: Split, rows: np.ndarray) -> np.ndarray:
    """`split.labels[rows]`, without making a label for each of Quick Draw's 50 million images."""
    return split.starts.searchsorted(rows, "right") - 1


def sample_episodes(split: Split, protocol: Protocol) -> Episodes:
    """Draws classes, then images, without replacement.

    More episodes or more shots only add to what fewer would give, so scores are paired.
    """
    rng = np.random.RandomState(protocol.seed)  # NumPy never changes RandomState's streams.
    starts, counts = split.starts, split.counts.tolist()
    needed, shots = protocol.images_per_class, max(protocol.shots)
    rows = np.empty((protocol.episodes, protocol.ways, needed), np.int32)
    for episode in rows:
        for way, label in enumerate(rng.permutation(len(split.classes))[: protocol.ways]):
            drawn = starts[label] + rng.permutation(counts[label])[:needed]
            if len(drawn) < needed:  # It repeats queries then, but never a support image.
                drawn = np.append(np.resize(drawn[:-shots], protocol.queries), drawn[-shots:])
            episode[way] = drawn
    return Episodes(support=rows[..., protocol.queries :], query=rows[..., : protocol.queries])


def unbalanced_queries(split: Split, episodes: Episodes, seed: int) -> np.ndarray:
    """Draws new [episodes, ways × queries] queries in Dirichlet(2) shares (Veilleux et al., 2021).

    If a class has too few images for its share, the other classes make up the rest.
    """
    rng, labels, starts = np.random.RandomState([seed, 1]), split.labels, split.starts
    queries = np.empty((len(episodes.query), episodes.query[0].size), np.int32)
    shots = episodes.support.shape[2]
    capacities = split.capacities(shots) - shots
    for support, query in zip(episodes.support, queries, strict=True):
        classes = labels[support[:, 0]]
        shares, counts = rng.dirichlet([2] * len(classes)), np.zeros(len(classes), int)
        while left := len(query) - counts.sum():
            open_shares = shares * (counts < capacities[classes])
            counts += rng.multinomial(left, open_shares / open_shares.sum())
            counts = np.minimum(counts, capacities[classes])
        drawn = []
        for label, own, count in zip(classes, support, counts, strict=True):
            pool = starts[label] + rng.permutation(split.counts[label])[: count + shots]
            drawn.append(np.resize(pool[(pool[:, None] != own).all(axis=1)], count))
        query[:] = np.concatenate(drawn)
    return queries


def sample_uneven(split: Split, protocol: Protocol) -> Tasks:
    """Meta-Dataset's episodes (section 3.2 of Triantafillou et al., 2020).

    Images are drawn from the whole of a class. Reading them in order would fill Traffic Sign's
    episodes with neighbouring frames of one video.
    """
    rng, starts = np.random.RandomState(protocol.seed), split.starts
    sizes = MAX_WAYS, MAX_SUPPORT, MAX_SUPPORT, MAX_WAYS * MAX_QUERIES
    tasks = Tasks(*(np.full((protocol.episodes, size), -1, np.int32) for size in sizes))
    for number in range(protocol.episodes):
        classes = _draw_classes(rng, split)
        shots, queries = _draw_sizes(rng, split.counts[classes])
        rows = [
            starts[label] + _draw_distinct(rng, split.counts[label], queries + count)
            for label, count in zip(classes, shots, strict=True)
        ]
        support = np.concatenate([drawn[queries:] for drawn in rows])
        query = np.concatenate([drawn[:queries] for drawn in rows])
        episode = classes, support, np.arange(len(classes)).repeat(shots), query
        for array, values in zip(tasks, episode, strict=True):
            array[number, : len(values)] = values
    return tasks


def groups_that_fit(tasks: Tasks) -> Iterator[slice]:
    """Divides uneven tasks into runs whose support images' features fit in memory together."""
    start, rows = 0, set[int]()
    for stop, support in enumerate(tasks.support, start=1):
        rows.update(support.tolist())
        if len(rows) >= _IMAGES_IN_MEMORY or stop == len(tasks.support):
            yield slice(start, stop)
            start, rows = stop, set()


def by_size(tasks: Tasks) -> Iterator[tuple[np.ndarray, Tasks]]:
    """Yields masks and their tasks, trimmed to a few sizes so that few programs are compiled."""
    way_counts, image_counts = ((x >= 0).sum(axis=1) for x in (tasks.classes, tasks.support))
    unsorted = np.ones(len(way_counts), bool)
    for ways, images in itertools.product((8, 20, MAX_WAYS), (32, 128, MAX_SUPPORT)):
        if (mask := unsorted & (way_counts <= ways) & (image_counts <= images)).any():
            sizes, unsorted = (ways, images, images, ways * MAX_QUERIES), unsorted & ~mask
            yield mask, Tasks(*(x[mask, :size] for x, size in zip(tasks, sizes, strict=True)))


def _draw_classes(rng: np.random.RandomState, split: Split) -> np.ndarray:
    groups, whole = split.hierarchy or ((range(len(split.classes)),), False)
    group = groups[rng.randint(len(groups))]
    most = min(len(group), MAX_WAYS)
    return rng.permutation(group)[: most if whole else rng.randint(MIN_WAYS, most + 1)]


def _draw_sizes(rng: np.random.RandomState, counts: np.ndarray) -> tuple[np.ndarray, int]:
    """Draws the number of shots for each class, and the number of queries that all have."""
    queries = min(MAX_QUERIES, counts.min() // 2)
    spare = counts - queries
    budget = min(MAX_SUPPORT, (np.floor(rng.uniform() * spare.clip(max=100)) + 1).sum())
    weights = counts * 2 ** rng.uniform(-1, 1, len(counts))
    shots = np.floor(weights / weights.sum() * (budget - len(counts))).astype(int) + 1
    return shots.clip(max=spare), queries


def _draw_distinct(rng: np.random.RandomState, count: int, size: int) -> np.ndarray:
    """Draws without replacement, but does not shuffle all 300,000 images of a Quick Draw class."""
    if count < 20 * size:
        return rng.permutation(count)[:size]
    drawn: dict[int, None] = {}
    while len(drawn) < size:
        drawn |= dict.fromkeys(rng.randint(count, size=size - len(drawn)).tolist())
    return np.array(list(drawn))
