"""Fits a classifier to many tasks at once, in batches of bounded size."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from fsl_jax.errors import InputError
from fsl_jax.evaluation.classifiers import CLASSIFIERS
from fsl_jax.evaluation.means import class_means, mask_absent
from fsl_jax.models.heads import unit

_VALUES_AT_ONCE = 2**26  # This bounds the features of one task's queries, and their similarities.
_MOST_DRAWS = 64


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
        # A CPU wants a batch in its cache. A GPU waits for the host at each iteration of each
        # batch, so it wants few batches.
        most = max((2**22 if jax.default_backend() == "cpu" else 2**26) // values, 1)
        size = min(most, 32) if fixed_batch else math.ceil(count / math.ceil(count / most))
        for start in range(0, count, size):
            batch = tasks.take(np.resize(np.arange(start, min(start + size, count)), size))
            support = features.support.take(features.support_rows.searchsorted(batch.support), 0)
            query = features.query.take(features.query_rows.searchsorted(batch.query), 0)
            if copies > 1 and CLASSIFIERS[self.name].counts_shots:
                support = support.mean(axis=2, keepdims=True)
            labels = batch.labels.repeat(support.shape[2], axis=1)
            logits = self._solve_batch(support.reshape(size, -1, width), labels, query, ways)
            if logits.shape[1:] != (expected := (query.shape[1], ways)):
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

    def _solve_batch(self, support: Any, labels: np.ndarray, query: Any, ways: int) -> np.ndarray:
        classify, on_host, *_ = CLASSIFIERS[self.name]
        if not on_host:
            return np.asarray(_solve_on_device(classify, self.centre, ways, support, labels, query))
        support, query = map(np.asarray, _normalise(self.centre, ways, support, labels, query))
        tasks = zip(support, labels, query, strict=True)
        return np.stack([classify(*task, ways=ways) for task in tasks])


def _even_draws(labels: np.ndarray) -> np.ndarray:
    """[draws, N] rows with as many of each class as the smallest has. A class's rows take turns."""
    rows = [np.flatnonzero(labels == label) for label in np.unique(labels[labels >= 0])]
    fewest, most = min(map(len, rows)), max(map(len, rows))
    draws = 1 if fewest == most else min(math.ceil(4 * most / fewest), _MOST_DRAWS)
    shuffle = np.random.default_rng(0).permutation
    return np.hstack([np.resize(shuffle(each), (draws, fewest)) for each in rows])


@functools.partial(jax.jit, static_argnums=(0, 1))
def _normalise(
    centre: bool, ways: int, support: Array, labels: Array, query: Array
) -> tuple[Array, Array]:
    support, query = unit(support), unit(query)
    if not centre:
        return support, query
    # Each class counts the same, however many shots it has.
    means = jax.vmap(class_means, (0, 0, None))(support, labels, ways)
    present = jax.vmap(mask_absent, (0, None))(labels, ways)[..., None] == 0
    mean = means.mean(axis=1, keepdims=True, where=present)
    return unit(support - mean), unit(query - mean)


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _solve_on_device(
    classify: Callable, centre: bool, ways: int, support: Array, labels: Array, query: Array
) -> Array:
    support, query = _normalise(centre, ways, support, labels, query)
    with jax.default_matmul_precision("highest"):
        return jax.vmap(functools.partial(classify, ways=ways))(support, labels, query)
