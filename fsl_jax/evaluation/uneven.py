"""Solves episodes of many sizes, padded to a few so that few programs are compiled."""

import collections
import functools
from collections.abc import Iterator, Sequence

import numpy as np

from fsl_jax import hosts
from fsl_jax.data.split import Split
from fsl_jax.evaluation.classifiers import Solver
from fsl_jax.evaluation.encoder import Encoder
from fsl_jax.evaluation.episodes import MAX_SUPPORT, MAX_WAYS, Episode, sample_uneven
from fsl_jax.evaluation.features import episode_features
from fsl_jax.evaluation.logistic import batch_values
from fsl_jax.evaluation.protocol import UnevenProtocol

_HELD_IMAGES = 100_000  # With five copies and 512 features, a gigabyte.


def uneven_accuracies(
    encoder: Encoder, split: Split, protocol: UnevenProtocol
) -> dict[str, np.ndarray]:
    """By classifier, each episode's accuracy in percent."""
    groups = _groups(sample_uneven(split, protocol))
    accuracies = np.hstack([_accuracies(encoder, split, protocol, each) for each in groups])
    return dict(zip(protocol.classifiers, 100 * accuracies, strict=True))


def _accuracies(
    encoder: Encoder, split: Split, protocol: UnevenProtocol, episodes: list[Episode]
) -> list[np.ndarray]:
    support = np.unique(np.concatenate([each.support for each in episodes]))
    query = np.unique(np.concatenate([each.query.ravel() for each in episodes]))
    features = episode_features(encoder, split, support, query, protocol)
    indexed = [Episode(support.searchsorted(s), y, query.searchsorted(q)) for s, y, q in episodes]

    def solve(name: str, own: np.ndarray) -> np.ndarray:
        solver = Solver(name, encoder.needs_support_mean)
        predictions = predict_uneven(solver, *features, [indexed[n] for n in own])
        return np.array([np.mean(ways == np.arange(len(ways))[:, None]) for ways in predictions])

    numbers = np.arange(len(episodes))
    return [hosts.shared(functools.partial(solve, name), numbers) for name in protocol.classifiers]


def predict_uneven(
    solver: Solver, support: np.ndarray, query: np.ndarray, episodes: Sequence[Episode]
) -> list[np.ndarray]:
    """For each episode, the way predicted for its [ways, queries] queries.

    Args:
        support: [S, copies, D] features, and `query` [Q, D], which the episodes index.
    """
    by_size = collections.defaultdict(list)
    for number, episode in enumerate(episodes):
        images = min(size for size in (32, 128, MAX_SUPPORT) if size >= len(episode.support))
        ways = min(size for size in (8, 20, MAX_WAYS) if size >= len(episode.query))
        by_size[images, ways].append(number)
    queries = max(episode.query.shape[1] for episode in episodes)
    predictions: dict[int, np.ndarray] = {}
    for (images, ways), numbers in by_size.items():
        values = images * support[0].size + ways * queries * query.shape[1]
        size = int(np.clip(batch_values() // values, 1, 32))
        for start in range(0, len(numbers), size):
            batch = np.resize(numbers[start : start + size], size)
            rows = np.stack([_pad(episodes[n].support, (images,), 0) for n in batch])
            labels = np.stack([_pad(episodes[n].labels, (images,), -1) for n in batch])
            asked = np.stack([_pad(episodes[n].query, (ways, queries), 0) for n in batch])
            known, asked = (
                x.reshape(size, -1, query.shape[1]) for x in (support[rows], query[asked])
            )
            logits = solver(known, labels.repeat(support.shape[1], axis=1), asked, ways=ways)
            solved = np.asarray(logits).argmax(axis=-1).reshape(size, ways, queries)
            predictions |= dict(zip(batch, solved, strict=True))
    return [predictions[n][: len(e.query), : e.query.shape[1]] for n, e in enumerate(episodes)]


def _pad(array: np.ndarray, shape: tuple[int, ...], value: int) -> np.ndarray:
    padded = np.full(shape, value)
    padded[tuple(map(slice, array.shape))] = array
    return padded


def _groups(episodes: Sequence[Episode]) -> Iterator[list[Episode]]:
    """Runs of episodes whose support images' features fit in memory together."""
    group: list[Episode] = []
    held: set[int] = set()
    for episode in episodes:
        group.append(episode)
        held.update(episode.support.tolist())
        if len(held) >= _HELD_IMAGES or episode is episodes[-1]:
            yield group
            group, held = [], set()
