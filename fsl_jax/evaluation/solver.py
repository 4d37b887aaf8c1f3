"""Fits a classifier to many tasks at once, in batches of bounded size."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from fsl_jax.errors import InputError
from fsl_jax.evaluation.classifiers import CLASSIFIERS, class_means, mask_absent
from fsl_jax.models.heads import unit

_QUERIES_AT_ONCE = 4096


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
    """A classifier's name, and whether features are first centred on the support's mean."""

    name: str
    centre: bool = False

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
            labels = batch.labels.repeat(copies, axis=1)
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
        logits = np.empty((len(query), ways))
        for start in range(0, len(query), _QUERIES_AT_ONCE):
            rows = query_rows[start : start + _QUERIES_AT_ONCE]
            task = Tasks(np.arange(ways)[None], support_rows[None], labels[None], rows[None])
            (logits[rows],) = self.solve(features, task)
        return logits

    def _solve_batch(self, support: Any, labels: np.ndarray, query: Any, ways: int) -> np.ndarray:
        classify, on_host, _ = CLASSIFIERS[self.name]
        if not on_host:
            return np.asarray(_solve_on_device(classify, self.centre, ways, support, labels, query))
        support, query = map(np.asarray, _normalise(self.centre, ways, support, labels, query))
        tasks = zip(support, labels, query, strict=True)
        return np.stack([classify(*task, ways=ways) for task in tasks])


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
