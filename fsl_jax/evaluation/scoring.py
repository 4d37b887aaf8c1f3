"""Scores a model on a split: embeds each image that the episodes use once, then solves them all."""

import functools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import stdtrit

from fsl_jax import hosts
from fsl_jax.data.split import Split
from fsl_jax.evaluation.classifiers import CLASSIFIERS, Solver
from fsl_jax.evaluation.encoder import Encoder
from fsl_jax.evaluation.episodes import sample_episodes, unbalanced_queries
from fsl_jax.evaluation.features import episode_features, plain_features
from fsl_jax.evaluation.logistic import batch_values
from fsl_jax.evaluation.protocol import Protocol, UnevenProtocol
from fsl_jax.evaluation.uneven import uneven_accuracies
from fsl_jax.models.heads import Head
from fsl_jax.models.model import Model


class Outcome(NamedTuple):
    """What one classifier made of the episodes, with so many shots."""

    classifier: str
    shots: int
    balanced: bool
    query: np.ndarray  # [episodes, queries] rows of the split.
    predicted: np.ndarray  # [episodes, queries] classes of the split.
    accuracies: np.ndarray  # [episodes] in percent.


def score(
    encoder: Encoder, split: Split, protocol: Protocol | UnevenProtocol
) -> list[dict[str, Any]]:
    """For each classifier and number of shots, the mean accuracy and its 95% interval."""

    def row(name: str, ways: int | None, shots: int | None, each: np.ndarray) -> dict[str, Any]:
        accuracy, ci95 = mean_and_interval(each)
        task = {"ways": ways, "shots": shots, "episodes": protocol.episodes}
        return {"classifier": name, **task, "accuracy": accuracy, "ci95": ci95}

    if isinstance(protocol, UnevenProtocol):
        by_name = uneven_accuracies(encoder, split, protocol)
        return [row(name, None, None, each) for name, each in by_name.items()]
    return [
        row(each.classifier, protocol.ways, each.shots, each.accuracies)
        | ({"balanced": each.balanced} if CLASSIFIERS[each.classifier].transductive else {})
        for each in outcomes(encoder, split, protocol)
    ]


def outcomes(encoder: Encoder, split: Split, protocol: Protocol) -> Iterator[Outcome]:
    """Every model and classifier meets the same episodes. A transductive one also meets them with
    unbalanced queries, since it could profit from knowing that the classes have equally many."""
    episodes, labels = sample_episodes(split, protocol), split.labels
    queries = {True: episodes.query.reshape(protocol.episodes, -1)}
    if any(CLASSIFIERS[name].transductive for name in protocol.classifiers):
        queries[False] = unbalanced_queries(split, episodes, protocol.seed)
    support_rows, support = np.unique(episodes.support, return_inverse=True)
    query_rows = np.unique(np.hstack(list(queries.values())))
    known, asked = map(
        jnp.asarray, episode_features(encoder, split, support_rows, query_rows, protocol)
    )

    def solve(solver: Solver, shots: int, query: np.ndarray, own: np.ndarray) -> np.ndarray:
        indices = support[own, :, :shots], query_rows.searchsorted(query[own])
        return predict_episodes(solver, known, asked, *indices)

    for name in protocol.classifiers:
        solver = Solver(name, encoder.needs_support_mean)
        for balanced in (True, False) if CLASSIFIERS[name].transductive else (True,):
            for shots in protocol.shots:
                query = queries[balanced]
                work = functools.partial(solve, solver, shots, query)
                ways = hosts.shared(work, np.arange(protocol.episodes))
                predicted = np.take_along_axis(labels[episodes.support[..., 0]], ways, axis=1)
                accuracies = 100 * (predicted == labels[query]).mean(axis=1)
                yield Outcome(name, shots, balanced, query, predicted, accuracies)


def episode_accuracies(model: Model, split: Split, protocol: Protocol) -> dict[int, np.ndarray]:
    """By shots, each episode's accuracy with the protocol's one classifier."""
    return {each.shots: each.accuracies for each in outcomes(Encoder((model,)), split, protocol)}


def score_classifier(model: Model, split: Split) -> list[dict[str, Any]]:
    """The accuracy and error rate of the model's own classifier, on images of its base classes."""
    right = base_logits(model, split).argmax(axis=1) == split.labels
    accuracy, ci95 = mean_and_interval(100.0 * right)
    task = {"classifier": "trained", "ways": len(split.classes), "shots": None, "episodes": None}
    return [task | {"accuracy": accuracy, "ci95": ci95, "error": 100 - accuracy}]


def base_logits(model: Model, split: Split) -> np.ndarray:
    head, weights = Head(model.network.heads["classifier"]), model.variables["params"]["classifier"]
    logits, _ = head.apply({"params": weights}, plain_features(Encoder((model,)), split))
    return np.asarray(logits)


def mean_and_interval(values: np.ndarray) -> tuple[float, float | None]:
    """The mean, and half the width of its Student-t 95% interval (None for a single value)."""
    count, mean = len(values), float(values.mean())
    if count == 1:
        return mean, None
    return mean, float(stdtrit(count - 1, 0.975) * values.std(ddof=1) / math.sqrt(count))


def predict_episodes(
    solver: Solver, known: Array, asked: Array, support: np.ndarray, query: np.ndarray
) -> np.ndarray:
    """The way predicted for each query, [episodes, queries].

    Args:
        known: [S, copies, D] features, which `support` [episodes, ways, shots] indexes.
        asked: [Q, D] features, which `query` [episodes, queries] indexes.
    """
    # Equal batches compile once; the last is filled up with repeats.
    values = support[0].size * known[0].size + query[0].size * asked.shape[1]
    batches = -(-len(support) // max(batch_values() // values, 1))
    order = np.resize(np.arange(len(support)), (batches, -(-len(support) // batches)))
    if CLASSIFIERS[solver.name].on_host:
        ways = np.stack([_predict(solver, known, asked, (support[o], query[o])) for o in order])
    else:
        ways = np.asarray(_predict_all(solver, known, asked, (support[order], query[order])))
    return ways.reshape(-1, query.shape[1])[: len(query)]


def _predict(solver: Solver, known: Array, asked: Array, batch: tuple[Any, Any]) -> Any:
    (count, ways, shots), (_, copies, width) = batch[0].shape, known.shape
    labels = np.tile(np.arange(ways).repeat(shots * copies), (count, 1))
    support = known[batch[0]].reshape(count, -1, width)
    return solver(support, labels, asked[batch[1]], ways=ways).argmax(axis=-1)


@functools.partial(jax.jit, static_argnums=0)
def _predict_all(solver: Solver, known: Array, asked: Array, batches: tuple[Any, Any]) -> Array:
    return jax.lax.map(functools.partial(_predict, solver, known, asked), batches)
