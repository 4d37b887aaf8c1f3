import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax.traverse_util import flatten_dict
from scipy import ndimage

from fsl_jax.models import layers
from fsl_jax.models.backbones.resnet12 import ResNet12
from fsl_jax.models.dropout import coin_flips, drop_block, dropout
from fsl_jax.models.layers import BatchNorm, max_pool
from fsl_jax.models.network import Network

KEY = jax.random.key(0)


def test_batch_norm_follows_the_formula_and_keeps_unbiased_variance():
    x = np.random.default_rng(0).normal(3, 2, (4, 2, 5)).astype(np.float32)
    variables = BatchNorm().init(KEY, x, train=False)
    y, changed = BatchNorm().apply(variables, x, train=True, mutable="batch_stats")
    rows = x.reshape(-1, 5).astype(np.float64)
    np.testing.assert_allclose(y, (x - rows.mean(0)) / np.sqrt(rows.var(0) + 1e-5), atol=1e-5)
    stats = changed["batch_stats"]
    np.testing.assert_allclose(stats["mean"], 0.1 * rows.mean(0), rtol=1e-5)
    np.testing.assert_allclose(stats["var"], 0.9 + 0.1 * rows.var(0, ddof=1), rtol=1e-5)


def test_batch_norm_measures_bfloat16_in_float32():
    x = jnp.asarray(np.random.default_rng(0).normal(10, 1, (4096, 4)), jnp.bfloat16)
    variables = BatchNorm().init(KEY, x, train=False)
    y, _ = BatchNorm().apply(variables, x, train=True, mutable="batch_stats")
    assert y.dtype == jnp.bfloat16
    np.testing.assert_allclose(np.asarray(y, np.float64).std(0), 1, atol=0.01)


@pytest.mark.parametrize("shape", [(2, 6, 8, 3), (2, 5, 7, 3)])
def test_max_pool_matches_lax_also_on_ties(shape):
    def reference(x):
        return jax.lax.reduce_window(x, -np.inf, jax.lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")

    rng = np.random.default_rng(0)
    x = rng.integers(3, size=shape).astype(np.float32)
    (ours, our_vjp), (theirs, their_vjp) = jax.vjp(max_pool, x), jax.vjp(reference, x)
    np.testing.assert_array_equal(ours, theirs)
    dy = rng.standard_normal(ours.shape, np.float32)
    np.testing.assert_array_equal(our_vjp(dy)[0], their_vjp(dy)[0])


def test_an_accelerators_pooling_finds_the_corner_however_the_maximum_was_rounded():
    windows = np.random.default_rng(0).integers(1, 4, (4, 500)).astype(np.float32)
    best = np.nextafter(windows.max(axis=0), np.inf)
    np.testing.assert_array_equal(layers._corner_by_order(*windows, best), windows.argmax(axis=0))

    def forward(x):
        y, _ = BatchNorm().init_with_output(KEY, x, train=True)
        return max_pool(y).sum()

    lowered = jax.jit(jax.grad(forward)).trace(np.ones((1, 2, 2, 1)))
    for platform, tests_equality in ("cpu", True), ("cuda", False), ("tpu", False):
        text = lowered.lower(lowering_platforms=(platform,)).as_text()
        assert bool(re.search(r"compare +EQ.*FLOAT", text)) == tests_equality


@pytest.mark.parametrize("chance", [0.001, 0.1, 0.5])
def test_coin_flips_are_fair_and_independent(chance):
    count = 2**20
    flips, others = (np.asarray(coin_flips(k, chance, (count,))) for k in jax.random.split(KEY))
    assert abs(flips.mean() - chance) < 5 * np.sqrt(chance / count)
    for partner in (others, *(np.roll(flips, lag) for lag in (1, 2, 3, 64, 1024, 2**16))):
        assert abs(np.corrcoef(flips, partner)[0, 1]) < 6 / np.sqrt(count)


def test_dropout_keeps_the_mean():
    y = np.asarray(dropout(KEY, jnp.ones((100, 1000)), rate=0.1))
    np.testing.assert_allclose(np.unique(y), [0, 1 / 0.9], rtol=1e-6)
    assert y.mean() == pytest.approx(1, abs=0.005)


@pytest.mark.parametrize(("side", "block"), [(4, 2), (2, 2), (10, 5), (5, 5), (2, 5)])
def test_drop_block_zeroes_whole_blocks_at_the_expected_rate(side, block):
    y = np.asarray(drop_block(KEY, jnp.ones((128, side, side, 256)), rate=0.1, block=block))
    block = min(block, side)
    square = np.ones((1, block, block, 1), bool)
    np.testing.assert_array_equal(ndimage.binary_opening(y == 0, square), y == 0)
    assert y.mean(dtype=np.float64) == pytest.approx(1, abs=1e-5)

    places = side - block + 1
    seed_rate = 0.1 * side**2 / (block * places) ** 2
    covering = np.convolve(np.ones(places), np.ones(block))  # Seeds that reach each position.
    expected = 1 - (1 - seed_rate) ** np.outer(covering, covering)
    np.testing.assert_allclose((y == 0).mean((0, 3)), expected, atol=0.01)


@pytest.fixture(scope="module")
def backbone():
    network = Network(ResNet12((4, 4, 4, 256), 0.2, dropblock_ramp_steps=100), heads={})
    x = np.random.default_rng(0).standard_normal((32, 32, 32, 3), np.float32)
    return network, x, jax.jit(lambda: network.init(KEY, x))()


def test_drop_block_ramps_up_with_the_step(backbone):
    network, x, variables = backbone

    @jax.jit
    def dropped(step):  # The last map is one block, so a dropped block is a zero feature.
        y, _ = network.training_pass(variables, x, key=KEY, step=step)
        return jnp.mean(y["features"] == 0)

    shares = [dropped(step) for step in (0, 50, 100, 1000)]
    np.testing.assert_allclose(shares, [0, 0.1, 0.2, 0.2], atol=0.015)


def test_convolutions_start_he_normal_by_fan_out(backbone):
    params = flatten_dict(backbone[2]["params"]["backbone"], sep="/")
    kernel = np.asarray(params["block_4/conv_1/kernel"])
    assert kernel.shape == (3, 3, 4, 256)
    assert kernel.std() == pytest.approx(np.sqrt(2 / (9 * 256)), rel=0.03)
    assert np.abs(kernel).max() > 3 * kernel.std()  # Not truncated.
