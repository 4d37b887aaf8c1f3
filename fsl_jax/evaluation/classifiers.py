"""Classifiers: each takes [N, D] support features, their labels and [Q, D] queries to logits.

Features have unit length. A label of -1 marks padding, and a class without examples gets -inf.
"""

import functools
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fsl_jax.evaluation.logistic import logistic_regression
from fsl_jax.models.heads import unit

_SHARPNESS, _ROUNDS = 10.0, 10  # Of soft k-means.


def prototypes(support: Array, labels: Array, query: Array, *, ways: int) -> Array:
    """The nearest class mean (Snell et al., 2017)."""
    return _nearness(query, _means(support, labels, ways)) + _absent(labels, ways)


def cosine(support: Array, labels: Array, query: Array, *, ways: int) -> Array:
    """The class mean at the smallest angle."""
    return query @ unit(_means(support, labels, ways)).T + _absent(labels, ways)


def nearest_neighbour(support: Array, labels: Array, query: Array, *, ways: int) -> Array:
    return jax.ops.segment_max(support @ query.T, labels, ways).T


def soft_kmeans(support: Array, labels: Array, query: Array, *, ways: int) -> Array:
    """Prototypes that also move to the queries which they claim (Ren et al., 2018)."""
    known = jax.nn.one_hot(labels, ways)

    def refine(_: int, logits: Array) -> Array:
        weights = jnp.concatenate([known, jax.nn.softmax(_SHARPNESS * logits)])
        centres = unit(weights.T @ jnp.concatenate([support, query]))
        return query @ centres.T + _absent(labels, ways)

    return lax.fori_loop(0, _ROUNDS, refine, cosine(support, labels, query, ways=ways))


def _means(support: Array, labels: Array, ways: int) -> Array:
    counts = jax.ops.segment_sum(jnp.ones(len(labels)), labels, ways)
    return jax.ops.segment_sum(support, labels, ways) / counts.clip(min=1)[:, None]


def _nearness(query: Array, centres: Array) -> Array:
    return query @ centres.T - (centres**2).sum(axis=1) / 2


def _absent(labels: Array, ways: int) -> Array:
    return jnp.where((labels[:, None] == jnp.arange(ways)).any(axis=0), 0, -jnp.inf)


def _scikit_learn(kind: str, support: Any, labels: Any, query: Any, *, ways: int) -> np.ndarray:
    from sklearn import linear_model, svm  # Slow to import.

    fitted = (
        svm.LinearSVC(class_weight="balanced", max_iter=10_000, random_state=0)
        if kind == "svm"
        else linear_model.LogisticRegression(solver="lbfgs", max_iter=1000)
    )
    with warnings.catch_warnings():  # One image a class looks to it like regression.
        warnings.filterwarnings("ignore", "The number of unique classes")
        fitted.fit(support[labels >= 0], labels[labels >= 0])
    scores, logits = fitted.decision_function(query), np.full((len(query), ways), -np.inf)
    logits[:, fitted.classes_] = scores if scores.ndim > 1 else np.outer(scores, [-0.5, 0.5])
    return logits


class Classifier(NamedTuple):
    logits: Callable[..., Any]
    on_host: bool = False  # It takes NumPy arrays, one task at a time.
    transductive: bool = False  # A query's answer depends on the other queries.


DEFAULT_CLASSIFIER = "logistic_regression"
CLASSIFIERS = {
    DEFAULT_CLASSIFIER: Classifier(functools.partial(logistic_regression, c=1.0)),
    "prototypes": Classifier(prototypes),
    "nearest_neighbour": Classifier(nearest_neighbour),
    "cosine": Classifier(cosine),
    "sklearn_logistic": Classifier(functools.partial(_scikit_learn, "logistic"), on_host=True),
    "sklearn_svm": Classifier(functools.partial(_scikit_learn, "svm"), on_host=True),
    "soft_kmeans": Classifier(soft_kmeans, transductive=True),
}


class Solver(NamedTuple):
    """A classifier, and whether features are first centred on the support's mean."""

    name: str
    recentres: bool = False

    def __call__(self, support: Any, labels: Any, query: Any, *, ways: int) -> Any:
        """Logits [tasks, Q, ways], of arrays that each have an axis of tasks first."""
        classifier = CLASSIFIERS[self.name]
        if not classifier.on_host:
            return _solve(self, support, labels, query, ways)
        support, query = map(np.asarray, _normalise(self, support, labels, query, ways))
        tasks = zip(support, np.asarray(labels), query, strict=True)
        return np.stack([classifier.logits(*task, ways=ways) for task in tasks])


@functools.partial(jax.jit, static_argnums=(0, 4))
def _normalise(
    solver: Solver, support: Array, labels: Array, query: Array, ways: int
) -> tuple[Array, Array]:
    support, query = unit(support), unit(query)
    if not solver.recentres:
        return support, query
    # Each class counts the same, however many shots it has.
    means = jax.vmap(_means, (0, 0, None))(support, labels, ways)
    present = jax.vmap(_absent, (0, None))(labels, ways)[..., None] == 0
    centre = means.mean(axis=1, keepdims=True, where=present)
    return unit(support - centre), unit(query - centre)


@functools.partial(jax.jit, static_argnums=(0, 4))
def _solve(solver: Solver, support: Array, labels: Array, query: Array, ways: int) -> Array:
    support, query = _normalise(solver, support, labels, query, ways)
    logits = functools.partial(CLASSIFIERS[solver.name].logits, ways=ways)
    with jax.default_matmul_precision("highest"):
        return jax.vmap(logits)(support, labels, query)
