import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import context_of, noise_split
from scipy.special import log_softmax, rel_entr, softmax

from fsl_jax.data.loader import Batch
from fsl_jax.methods.losses import class_loss, equivariance_loss, invariance_loss, kl_loss
from fsl_jax.methods.terms import InvarianceTerm
from fsl_jax.models.heads import unit


def unit_vectors(rng, *shape):
    x = rng.standard_normal(shape)
    return x / np.linalg.norm(x, axis=-1, keepdims=True)


@pytest.mark.parametrize(("seed", "temperature"), [(0, 1.0), (1, 0.1), (2, 4.0)])
def test_invariance_loss_is_equation_3(seed, temperature):
    rng = np.random.default_rng(seed)
    v, past, negatives = (unit_vectors(rng, *shape, 8) for shape in ((3, 4), (3,), (20,)))
    expected = np.empty((3, 4))
    for image, copy in np.ndindex(3, 4):
        reference = v[image, 0] if copy else past[image]
        match = np.exp(reference @ v[image, copy] / temperature)
        others = np.exp(negatives @ v[image, copy] / temperature).sum()
        expected[image, copy] = -np.log(match / (match + others))
    ours = invariance_loss(*map(jnp.asarray, (v, past, negatives)), temperature=temperature)
    np.testing.assert_allclose(ours, expected, rtol=1e-4, atol=1e-6)


def test_cross_entropies_take_their_labels_from_the_right_axis():
    logits = np.random.default_rng(0).standard_normal((4, 4, 4), np.float32)
    labels, losses = np.array([2, 0, 3, 1]), -log_softmax(logits, axis=-1)
    by_image = [[losses[b, m, labels[b]] for m in range(4)] for b in range(4)]
    by_copy = [[losses[b, m, labels[m]] for m in range(4)] for b in range(4)]
    np.testing.assert_allclose(class_loss(logits, labels), by_image, rtol=1e-5)
    np.testing.assert_allclose(equivariance_loss(logits, np.tile(labels, (4, 1))), by_copy, 1e-5)


@pytest.mark.parametrize("temperature", [0.5, 1.0, 4.0])
def test_kl_is_from_the_teacher_and_scaled_by_the_squared_temperature(temperature):
    student, teacher = 3 * np.random.default_rng(0).standard_normal((2, 3, 4, 7))
    p, q = (softmax(logits / temperature, axis=-1) for logits in (teacher, student))
    expected = temperature**2 * rel_entr(p, q).sum(axis=-1)
    np.testing.assert_allclose(kl_loss(student, teacher, temperature=temperature), expected, 1e-4)


def test_bank_starts_as_unit_rows_and_moves_only_the_given_ones():
    term = InvarianceTerm(dimensions=4, momentum=0.75)
    bank = term.init(jax.random.key(0), noise_split([10]))
    np.testing.assert_allclose(np.linalg.norm(bank, axis=1), 1, rtol=1e-5)
    expected = np.array(bank)
    expected[[7, 2]] = 0.75 * expected[[7, 2]] + 0.25 * 5
    copies = jnp.full((2, 4, 4), -1.0).at[:, 0].set(5.0)  # Only copy 0 is remembered.
    batch = Batch(None, None, rows=np.array([7, 2]), negatives=np.array([0, 1]))
    _, moved, _ = term(context_of({"invariance_head": copies}, batch, "m4"), bank)
    np.testing.assert_allclose(moved, expected, rtol=1e-6)


def test_a_zero_vector_has_a_finite_gradient():
    assert np.isfinite(jax.grad(lambda x: unit(x).sum())(jnp.zeros(4))).all()
