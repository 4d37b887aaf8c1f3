"""The classifiers that also learn from the queries. classifiers.py describes their arguments.

Scores are kept as [ways, images] here, since the long axis is the one that is vectorised.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax

from fsl_jax.errors import InputError
from fsl_jax.evaluation.means import class_means, mask_absent
from fsl_jax.models.heads import unit


def soft_kmeans(
    support: Array, labels: Array, query: Array, *, ways: int, sharpness: float = 10.0
) -> Array:
    """Prototypes that also move to the queries nearest to them (Ren et al., 2018)."""
    one_hot, absent = jax.nn.one_hot(labels, ways), mask_absent(labels, ways)

    def refine(_: int, logits: Array) -> Array:
        weights = jnp.concatenate([one_hot, jax.nn.softmax(sharpness * logits)])
        return query @ unit(weights.T @ jnp.concatenate([support, query])).T + absent

    return lax.fori_loop(0, 10, refine, query @ unit(class_means(support, labels, ways)).T + absent)


def alpha_tim(
    support: Array, labels: Array, query: Array, *, ways: int, steps: int = 100, rate: float = 1e-3
) -> Array:
    """Prototypes that maximise the α-mutual information of the queries (Veilleux et al., 2021).

    The authors take 1,000 steps of Adam at a tenth of this rate.
    """
    import optax  # The import would slow the start of every command.

    targets, absent = jax.nn.one_hot(labels, ways, axis=0), mask_absent(labels, ways)[:, None]
    shots = targets.sum() / targets.any(axis=1).sum()
    alpha = jnp.select([shots < 2, shots < 5], [2.0, 5.0], 7.0)  # These are the authors' choices.
    images, count = jnp.concatenate([support, query]), len(support)

    def logits_of(prototypes: Array) -> Array:
        return 15 * _closeness(prototypes, images) + absent.clip(min=-1e4)

    def loss(prototypes: Array) -> Array:
        log_p = jax.nn.log_softmax(logits_of(prototypes), axis=0)
        cross_entropy = -(targets * log_p[:, :count]).sum() / targets.sum()
        conditional = jnp.exp(alpha * log_p[:, count:]).sum(axis=0).mean()
        marginal = (jnp.exp(log_p[:, count:]).mean(axis=1) ** alpha).sum()
        return cross_entropy - (conditional - marginal) / (alpha - 1)

    def step(_: int, carry: tuple) -> tuple:
        updates, state = adam.update(jax.grad(loss)(carry[0]), carry[1])
        return carry[0] + updates, state

    adam, start = optax.adam(rate), class_means(support, labels, ways)
    prototypes, _ = lax.fori_loop(0, steps, step, (start, adam.init(start)))
    return (logits_of(prototypes)[:, count:] + absent).T


def laplacian_shot(
    support: Array, labels: Array, query: Array, *, ways: int, weight: float = 0.7
) -> Array:
    """The nearest prototype, with a pull towards the labels of each query's two nearest
    neighbours (Ziko et al., 2020)."""
    absent = mask_absent(labels, ways)[:, None]
    unary = 2 * _closeness(_rectified(support, labels, query, ways), query) + absent
    others = jnp.where(jnp.eye(len(query), dtype=bool), -jnp.inf, query @ query.T)
    affinity = jnp.zeros_like(others)
    for _ in range(min(2, len(query) - 1)):
        nearest = jax.nn.one_hot(others.argmax(axis=1), len(query), dtype=bool)
        affinity, others = affinity + nearest, jnp.where(nearest, -jnp.inf, others)

    def update(_: int, logits: Array) -> Array:
        return unary + weight * jax.nn.softmax(logits, axis=0) @ affinity.T

    return lax.fori_loop(0, 20, update, unary).T


def _rectified(support: Array, labels: Array, query: Array, ways: int) -> Array:
    """Prototypes that take in the queries nearest to them, once those are shifted to the support's
    mean (Liu et al., 2020)."""
    shift = support.mean(axis=0, where=labels[:, None] >= 0) - query.mean(axis=0)
    images = jnp.concatenate([support, query + shift])
    cosines = unit(class_means(support, labels, ways)) @ unit(images).T
    guessed = (cosines[:, len(support) :] + mask_absent(labels, ways)[:, None]).argmax(axis=0)
    weights = jax.nn.one_hot(jnp.concatenate([labels, guessed]), ways, axis=0) * jnp.exp(cosines)
    return weights @ images / weights.sum(axis=1, keepdims=True).clip(min=1e-12)


def pt_map(
    support: Array, labels: Array, query: Array, *, ways: int, sharpness: float = 10.0
) -> Array:
    """Square roots of the features, and prototypes that follow an optimal transport of the queries
    to equally large classes (Hu et al., 2021)."""
    if len(query) < ways:
        raise InputError(
            "pt_map shares the queries equally, so it needs one or more for each class."
        )
    support, query = (unit(jnp.sign(x) * jnp.sqrt(jnp.abs(x) + 1e-6)) for x in (support, query))
    support = unit(support - support.mean(axis=0, where=labels[:, None] >= 0))
    query = unit(query - query.mean(axis=0))
    targets = jax.nn.one_hot(labels, ways, axis=0)
    present = targets.any(axis=1, keepdims=True)
    sizes = len(query) * present / present.sum()

    def transport(prototypes: Array, scales: Array) -> tuple[Array, Array]:
        """Sinkhorn's iteration, from the classes' scales of the step before."""
        kernel = jax.nn.softmax(2 * sharpness * _closeness(prototypes, query), axis=0)

        def plan(scales: Array) -> Array:
            return scales * kernel / (scales * kernel).sum(axis=0)

        def balance(_: int, scales: Array) -> Array:
            return scales * sizes / plan(scales).sum(axis=1, keepdims=True).clip(min=1e-30)

        scales = lax.fori_loop(0, 50, balance, scales)
        return plan(scales), scales

    def step(_: int, carry: tuple) -> tuple:
        plan, scales = transport(*carry)
        counts = (targets.sum(axis=1) + plan.sum(axis=1))[:, None].clip(min=1e-12)
        return carry[0] + 0.2 * ((targets @ support + plan @ query) / counts - carry[0]), scales

    plan, _ = transport(*lax.fori_loop(0, 20, step, (class_means(support, labels, ways), sizes)))
    return jnp.log(plan.T.clip(min=1e-30)) + mask_absent(labels, ways)


def _closeness(prototypes: Array, images: Array) -> Array:
    """Minus half the squared distances, [ways, images], less what all prototypes share."""
    return prototypes @ images.T - (prototypes**2).sum(axis=1, keepdims=True) / 2
