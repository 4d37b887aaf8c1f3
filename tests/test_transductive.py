"""The transductive classifiers against their papers' equations, in NumPy and float64."""

import jax
import numpy as np
import pytest
from helpers import features
from scipy.spatial.distance import cdist
from scipy.special import softmax
from sklearn.preprocessing import normalize

from fsl_jax import InputError
from fsl_jax.evaluation.solver import Features, Solver, Tasks

pytestmark = pytest.mark.usefixtures("quick_compiler")

WAYS = 3


def task(shots, queries=(10, 10, 10)):
    labels, truth = np.arange(WAYS).repeat(shots), np.arange(WAYS).repeat(queries)
    x = normalize(np.abs(features(np.random.default_rng(0), np.r_[labels, truth], 8)).astype(float))
    return x[: len(labels)], labels, x[len(labels) :]


def means(x, labels):
    return np.stack([x[labels == label].mean(axis=0) for label in range(WAYS)])


def alpha_tim(support, labels, query):
    alpha = {1: 2, 5: 7}[len(labels) // WAYS]

    def probabilities(w, x):
        return softmax(-15 / 2 * cdist(x, w, "sqeuclidean"), axis=1)

    def entropy(p):  # Tsallis's.
        return (1 - (p**alpha).sum(axis=-1)) / (alpha - 1)

    def loss(w):
        p, right = probabilities(w, query), probabilities(w, support)[range(len(labels)), labels]
        return -np.log(right).mean() - (entropy(p.mean(axis=0)) - entropy(p).mean())

    w, m, v = means(support, labels), 0, 0
    nudges = 1e-6 * np.eye(w.size).reshape(-1, *w.shape)
    for t in range(1, 101):  # Adam, on a gradient by central differences.
        g = np.reshape([loss(w + d) - loss(w - d) for d in nudges], w.shape) / 2e-6
        m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g**2
        w = w - 1e-3 * m / (1 - 0.9**t) / (np.sqrt(v / (1 - 0.999**t)) + 1e-8)
    return probabilities(w, query)


def laplacian_shot(support, labels, query):
    first, shifted = means(support, labels), query + support.mean(axis=0) - query.mean(axis=0)
    guessed, prototypes = cdist(shifted, first, "cosine").argmin(axis=1), []
    for label in range(WAYS):
        members = np.r_[support[labels == label], shifted[guessed == label]]
        prototypes.append(softmax(1 - cdist(first[[label]], members, "cosine")[0]) @ members)
    unary, neighbours = (
        cdist(query, prototypes, "sqeuclidean"),
        cdist(query, query).argsort()[:, 1:3],
    )
    y = softmax(-unary, axis=1)
    for _ in range(20):
        y = softmax(-unary + 0.7 * y[neighbours].sum(axis=1), axis=1)
    return y


def pt_map(support, labels, query):
    support, query = (normalize(np.sqrt(x + 1e-6)) for x in (support, query))
    support, query = (normalize(x - x.mean(axis=0)) for x in (support, query))

    def sinkhorn(centres):
        plan = np.exp(-10 * cdist(query, centres, "sqeuclidean"))
        for _ in range(2000):
            plan *= len(query) / WAYS / plan.sum(axis=0)
            plan /= plan.sum(axis=1, keepdims=True)
        return plan

    centres, images = means(support, labels), np.r_[support, query]
    for _ in range(20):
        weights = np.r_[np.eye(WAYS)[labels], sinkhorn(centres)]
        centres += 0.2 * (weights.T @ images / weights.sum(axis=0)[:, None] - centres)
    return sinkhorn(centres)


@pytest.mark.parametrize(("shots", "queries"), [(1, (10, 10, 10)), (5, (3, 9, 18))])
@pytest.mark.parametrize("reference", [alpha_tim, laplacian_shot, pt_map])
def test_probabilities(reference, shots, queries):
    support, labels, query = task(shots, queries)
    ours = jax.nn.softmax(Solver(reference.__name__).logits(support, labels, query, ways=WAYS))
    expected = reference(support, labels, query)
    np.testing.assert_allclose(ours, expected, atol=5e-3)
    assert np.ptp(expected) > 0.2


def test_copies_of_an_image_count_as_one_shot():
    support, labels, query = task(1)
    rows = np.arange(len(support)), np.arange(len(query))
    five = Features(rows[0], support[:, None].repeat(5, axis=1), rows[1], query)
    solver, tasks = (
        Solver("alpha_tim"),
        Tasks(*(x[None] for x in (labels, rows[0], labels, rows[1]))),
    )
    expected = solver.logits(support, labels, query, ways=WAYS)
    np.testing.assert_allclose(next(solver.solve(five, tasks)), expected, atol=1e-3)


def test_pt_map_refuses_too_few_queries():
    support, labels, query = task(1)
    with pytest.raises(InputError, match="one or more for each class"):
        Solver("pt_map").logits(support, labels, query[:1], ways=WAYS)
