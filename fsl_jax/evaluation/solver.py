"""Fits a classifier to many tasks at once, in batches of bounded size."""

import functools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from fsl_jax.errors import InputError
from fsl_jax.evaluation.classifiers import CLASSIFIERS, Classifier
from fsl_jax.evaluation.means import class_means, mask_absent
from fsl_jax.models.batching import on_each_core
from fsl_jax.models.heads import unit

_VALUES_AT_ONCE = 2**26  # This bounds the features of one task's queries, and their similarities.
_MOST_DRAWS = 64
_Selected = tuple[Any, Any]  # Features, and [tasks, images] places among them.


class Features(NamedTuple):
    """The features of some rows of a split, on the host or on a device. The rows are sorted."""

    support_rows: np.ndarray
    support: Any  # [support rows, copies, D]
    query_rows: np.ndarray
    query: Any  # [query rows, D]


class Tasks(NamedTuple):
    """Tasks as rows of a split. If their sizes differ, each array is padded with -1."""

    classes: np.ndarray  # [tasks, ways] classes of the split.
    support: np.ndarray  # [tasks, support images]
    labels: np.ndarray  # [tasks, support images] places in `classes`.
    query: np.ndarray  # [tasks, queries]

    def take(self, numbers: Any) -> "Tasks":
        return Tasks(*(array[numbers] for array in self))


class Solver(NamedTuple):
    """A classifier, and what is done around it.

    Attributes:
        centre: subtract the support's mean from the features.
        even_out: in `logits`, a classifier that would favour the classes with more shots is fitted
            to several draws with equally many of each, and its logits are averaged.
    """

    name: str
    centre: bool = False
    even_out: bool = False

    def solve(
        self, features: Features, tasks: Tasks, *, fixed_batch: bool = False
    ) -> Iterator[np.ndarray]:
        """Yields the [queries, ways] logits of each task.

        All batches have one size, so they compile once. With `fixed_batch`, that size does not
        depend on the number of tasks, so later calls need no compilation either.
        """
        (count, ways), (_, copies, width) = tasks.classes.shape, features.support.shape
        values = (tasks.support.shape[1] * copies + tasks.query.shape[1]) * width
        # A GPU waits for the host at each iteration of each batch, so it wants few batches. A CPU
        # goes through a batch in pieces that stay in a core's cache.
        on_cpu = jax.default_backend() == "cpu"
        most = max((2**22 if on_cpu else 2**26) // values, 1)
        size = min(most, 32) if fixed_batch else math.ceil(count / math.ceil(count / most))
        piece = min(max(2**17 // values, 1), size) if on_cpu else size
        size = math.ceil(size / piece) * piece

        def solve_batch(start: int) -> np.ndarray:
            batch = tasks.take(np.resize(np.arange(start, min(start + size, count)), size))
            support = _look_up(features.support, features.support_rows, batch.support)
            query = _look_up(features.query, features.query_rows, batch.query)
            arguments = classifier, self.centre, ways, support, batch.labels, query
            if classifier.on_host:
                return _solve_on_host(*arguments)
            return np.asarray(_solve_on_device(*arguments, piece))

        classifier, starts = CLASSIFIERS[self.name], range(0, count, size)
        # Large tasks take turns, so that memory does not grow with the number of cores.
        each = on_each_core if on_cpu and classifier.concurrent and most > 1 else map
        for start, logits in zip(starts, each(solve_batch, iter(starts)), strict=True):
            if logits.shape[1:] != (expected := (tasks.query.shape[1], ways)):
                raise InputError(
                    f"the classifier '{self.name}' must return logits shaped [queries, ways], "
                    f"here {list(expected)}, and not {list(logits.shape[1:])}."
                )
            if np.isnan(logits).any():
                raise InputError(f"the classifier '{self.name}' returned logits that are NaN.")
            yield from logits[: count - start]

    def logits(
        self, support: np.ndarray, labels: np.ndarray, query: np.ndarray, *, ways: int
    ) -> np.ndarray:
        """The [Q, ways] logits of one task, from [N, D] support and [Q, D] query features."""
        support_rows, query_rows = np.arange(len(support)), np.arange(len(query))
        features = Features(support_rows, support[:, None], query_rows, query)
        drawn = support_rows[None]
        if self.even_out and not CLASSIFIERS[self.name].takes_uneven_shots:
            drawn = _even_draws(labels)
        logits, step = np.zeros((len(query), ways)), _VALUES_AT_ONCE // max(support.shape)
        if CLASSIFIERS[self.name].transductive:  # It may compare every query with every other.
            step = math.isqrt(_VALUES_AT_ONCE)
        # Files are often in order of class, so each part takes queries from all over the list.
        for part in range(parts := math.ceil(len(query) / step)):
            rows = query_rows[part::parts]
            classes, queries = (np.tile(x, (len(drawn), 1)) for x in (np.arange(ways), rows))
            for each in self.solve(features, Tasks(classes, drawn, labels[drawn], queries)):
                logits[rows] += each / len(drawn)
        return logits


def _even_draws(labels: np.ndarray) -> np.ndarray:
    """[draws, N] rows with as many of each class as the smallest has. A class's rows take turns."""
    rows = [np.flatnonzero(labels == label) for label in np.unique(labels[labels >= 0])]
    fewest, most = min(map(len, rows)), max(map(len, rows))
    draws = 1 if fewest == most else min(math.ceil(4 * most / fewest), _MOST_DRAWS)
    shuffle = np.random.default_rng(0).permutation
    return np.hstack([np.resize(shuffle(each), (draws, fewest)) for each in rows])


def _look_up(features: Any, rows: np.ndarray, wanted: np.ndarray) -> _Selected:
    """Features on a device are read there. Of those on the host, only the wanted ones are sent."""
    places = rows.searchsorted(wanted).astype(np.int32)
    if isinstance(features, jax.Array):
        return features, places
    return features[places.ravel()], np.arange(places.size, dtype=np.int32).reshape(places.shape)


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _prepare(
    counts_shots: bool, centre: bool, ways: int, support: Array, labels: Array, query: Array
) -> tuple[Array, Array, Array]:
    """A classifier's arguments for one task, whose support is [images, copies, D]."""
    if counts_shots:
        support = support.mean(axis=1, keepdims=True)
    labels = labels.repeat(support.shape[1])
    support, query = unit(support.reshape(len(labels), -1)), unit(query)
    if centre:  # Each class counts the same, however many shots it has.
        present = mask_absent(labels, ways)[:, None] == 0
        mean = class_means(support, labels, ways).mean(axis=0, where=present)
        support, query = unit(support - mean), unit(query - mean)
    return support, labels, query


def _solve_on_host(
    classifier: Classifier, centre: bool, ways: int, support: Any, labels: Any, query: Any
) -> np.ndarray:
    support, query = (np.asarray(features[places]) for features, places in (support, query))
    tasks = zip(support, labels, query, strict=True)
    prepare = functools.partial(_prepare, classifier.counts_shots, centre, ways)
    prepared = (map(np.asarray, prepare(*task)) for task in tasks)
    return np.stack([classifier.logits(*task, ways=ways) for task in prepared])


@functools.partial(jax.jit, static_argnums=(0, 1, 2, 6))
def _solve_on_device(
    classifier: Classifier,
    centre: bool,
    ways: int,
    support: _Selected,
    labels: Array,
    query: _Selected,
    piece: int,
) -> Array:
    def solve(task: tuple[Array, Array, Array]) -> Array:
        gathered = support[0][task[0]], task[1], query[0][task[2]]
        prepared = _prepare(classifier.counts_shots, centre, ways, *gathered)
        return classifier.logits(*prepared, ways=ways)

    with jax.default_matmul_precision("highest"):
        return jax.lax.map(solve, (support[1], labels, query[1]), batch_size=piece)
