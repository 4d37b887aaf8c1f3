"""The classifiers. Each takes [N, D] support features, their labels and [Q, D] query features to
[Q, ways] logits.

Features have unit length. A label of -1 marks padding, and a class without examples gets -inf.
"""

import functools
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from fsl_jax.evaluation.linear import lda, ridge
from fsl_jax.evaluation.logistic import logistic_regression
from fsl_jax.evaluation.means import class_means, mask_absent
from fsl_jax.evaluation.transductive import alpha_tim, laplacian_shot, pt_map, soft_kmeans
from fsl_jax.models.heads import unit
from fsl_jax.plugins import Registry


def prototypes(support: Array, labels: Array, query: Array, *, ways: int) -> Array:
    """The nearest class mean (Snell et al., 2017)."""
    means = class_means(support, labels, ways)
    return query @ means.T - (means**2).sum(axis=1) / 2 + mask_absent(labels, ways)


def cosine(support: Array, labels: Array, query: Array, *, ways: int) -> Array:
    """The class mean at the smallest angle."""
    return query @ unit(class_means(support, labels, ways)).T + mask_absent(labels, ways)


def nearest_neighbour(support: Array, labels: Array, query: Array, *, ways: int) -> Array:
    return jax.ops.segment_max(support @ query.T, labels, ways).T


def _scikit_learn(kind: str, support: Any, labels: Any, query: Any, *, ways: int) -> np.ndarray:
    from sklearn import linear_model, svm  # It is slow to import.

    fitted = (
        svm.LinearSVC(class_weight="balanced", max_iter=10_000, random_state=0)
        if kind == "svm"
        else linear_model.LogisticRegression(solver="lbfgs", max_iter=1000)
    )
    with warnings.catch_warnings():  # It mistakes one image a class for a regression problem.
        warnings.filterwarnings("ignore", "The number of unique classes")
        fitted.fit(support[labels >= 0], labels[labels >= 0])
    scores, logits = fitted.decision_function(query), np.full((len(query), ways), -np.inf)
    logits[:, fitted.classes_] = scores if scores.ndim > 1 else np.outer(scores, [-0.5, 0.5])
    return logits


class Classifier(NamedTuple):
    logits: Callable[..., Any]  # It is called as logits(support, labels, query, ways=ways).
    on_host: bool = False  # Whether it takes NumPy arrays, and is not traced by JAX.
    transductive: bool = False  # Whether a query's answer depends on the other queries.
    takes_uneven_shots: bool = False  # Whether it favours no class for having more shots.
    counts_shots: bool = False  # If so, an image's augmented copies are averaged into one shot.
    # Whether each core of a CPU may run it on tasks of its own. One that calls LAPACK may not: it
    # waits for XLA's other threads, and hangs if all of them are doing the same.
    concurrent: bool = False


_concurrent = functools.partial(Classifier, concurrent=True)
_transductive = functools.partial(_concurrent, transductive=True)
DEFAULT_CLASSIFIER = "logistic_regression"
CLASSIFIERS = Registry[Classifier](
    "classifier",
    {
        DEFAULT_CLASSIFIER: _concurrent(functools.partial(logistic_regression, c=1.0)),
        "prototypes": _concurrent(prototypes),
        "nearest_neighbour": _concurrent(nearest_neighbour),
        "cosine": _concurrent(cosine, takes_uneven_shots=True),
        "ridge": Classifier(ridge, takes_uneven_shots=True),
        "lda": Classifier(lda, takes_uneven_shots=True),
        "sklearn_logistic": Classifier(functools.partial(_scikit_learn, "logistic"), on_host=True),
        "sklearn_svm": Classifier(functools.partial(_scikit_learn, "svm"), on_host=True),
        "soft_kmeans": _transductive(soft_kmeans, takes_uneven_shots=True),
        "alpha_tim": _transductive(alpha_tim, counts_shots=True),
        "laplacian_shot": _transductive(laplacian_shot, counts_shots=True),
        "pt_map": _transductive(pt_map, counts_shots=True),
    },
)
