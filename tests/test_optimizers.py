"""The optimisers and schedules, against their formulas in NumPy."""

import jax
import numpy as np
import optax
import pytest
from helpers import relative_error

from fsl_jax import load_config
from fsl_jax.methods.optimizers import OPTIMIZERS, orthogonalise
from fsl_jax.methods.schedules import learning_rate

RATES, DECAY, MOMENTUM = (0.1, 0.05, 0.02), 0.1, 0.8


def by_svd(kernel):
    """Five turns of the quintic, on each singular value."""
    u, s, vt = np.linalg.svd(kernel.reshape(-1, kernel.shape[-1]), full_matrices=False)
    s /= np.sqrt((s**2).sum())
    for _ in range(5):
        s = 3.4445 * s - 4.775 * s**3 + 2.0315 * s**5
    return (u * s @ vt).reshape(kernel.shape)


def sgd(weights, gradients, nesterov):
    velocity = 0
    for rate, gradient in zip(RATES, gradients, strict=True):
        gradient = gradient + DECAY * weights
        velocity = MOMENTUM * velocity + gradient
        weights = weights - rate * (gradient + MOMENTUM * velocity if nesterov else velocity)
    return weights


def adamw(weights, gradients, nesterov, factor=1):
    m = v = 0
    for t, (rate, g) in enumerate(zip(RATES, gradients, strict=True), start=1):
        m, v = MOMENTUM * m + (1 - MOMENTUM) * g, 0.999 * v + 0.001 * g**2
        mean = m / (1 - MOMENTUM**t)
        if nesterov:
            mean = MOMENTUM * m / (1 - MOMENTUM ** (t + 1)) + (1 - MOMENTUM) * g / (1 - MOMENTUM**t)
        update = mean / (np.sqrt(v / (1 - 0.999**t)) + 1e-8)
        weights = weights - factor * rate * (update + DECAY * weights)
    return weights


def muon(weights, gradients, nesterov):
    if weights.ndim < 4:
        return adamw(weights, gradients, nesterov, factor=0.3)
    velocity = 0
    for rate, gradient in zip(RATES, gradients, strict=True):
        velocity = MOMENTUM * velocity + gradient
        update = by_svd(gradient + MOMENTUM * velocity if nesterov else velocity)
        weights = weights - rate * (update + DECAY * weights)
    return weights


@pytest.mark.parametrize("nesterov", [False, True])
@pytest.mark.parametrize("formula", [sgd, adamw, muon])
def test_three_steps_follow_the_formula(formula, nesterov):
    rng = np.random.default_rng(0)
    shapes = {"convolution": (3, 3, 2, 5), "linear": (4, 3), "bias": (3,)}
    start, *gradients = ({k: rng.normal(size=s) for k, s in shapes.items()} for _ in range(4))
    settings = load_config("rfs").optimizer
    settings.update(weight_decay=DECAY, momentum=MOMENTUM, nesterov=nesterov, adamw_factor=0.3)
    optimizer = OPTIMIZERS[formula.__name__](settings, lambda step: jax.numpy.array(RATES)[step])
    params, state, update = start, optimizer.init(start), jax.jit(optimizer.update)
    for gradient in gradients:
        updates, state = update(gradient, state, params)
        params = optax.apply_updates(params, updates)
    for name, first in start.items():
        expected = formula(first, [each[name] for each in gradients], nesterov)
        assert relative_error(params[name] - first, expected - first) < 1e-4


@pytest.mark.parametrize("shape", [(3, 3, 3, 32), (3, 3, 16, 24), (1, 1, 8, 40), (1, 1, 1, 1)])
@pytest.mark.parametrize("rank", [1, 3, 100])
def test_orthogonalising_holds_for_wide_tall_and_singular_kernels(shape, rank):
    rng = np.random.default_rng(rank)
    kernel = 1e-3 * rng.normal(size=(*shape[:3], rank)) @ rng.normal(size=(rank, shape[3]))
    ours = jax.jit(orthogonalise)(kernel)
    assert relative_error(ours, by_svd(kernel)) < 5e-3
    assert not np.asarray(jax.jit(orthogonalise)(0 * kernel)).any()


def test_orthogonalising_gives_what_optax_does():
    matrix = np.random.default_rng(0).normal(size=(27, 8)).astype(np.float32)
    theirs = optax.contrib.scale_by_muon(
        weight_dimension_numbers=optax.contrib.MuonDimensionNumbers()
    )
    expected, _ = theirs.update(matrix, theirs.init(matrix))
    assert relative_error(orthogonalise(matrix), expected) < 1e-4


def test_the_rate_warms_up_holds_and_falls_to_zero():
    settings = {"schedule": "linear", "warmup_share": 0.1, "decay_share": 0.5, "learning_rate": 2.0}
    overrides = {f"optimizer.{key}": value for key, value in settings.items()}
    rate = learning_rate(load_config("rfs", overrides | {"epochs": 4}), steps_per_epoch=25)
    steps = np.arange(101)
    np.testing.assert_allclose(
        rate(steps), np.interp(steps, [-1, 9, 50, 100], [0, 2, 2, 0]), atol=1e-6
    )
