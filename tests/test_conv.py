import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import relative_error

from fsl_jax.models.conv import conv


def reference(x, kernel, stride=1):
    padding = [(len(kernel) // 2, len(kernel) // 2)] * 2
    layout = ("NHWC", "HWIO", "NHWC")
    return jax.lax.conv_general_dilated(
        x, kernel, (stride, stride), padding, dimension_numbers=layout
    )


def value_and_gradients(function, x, kernel, dy):
    y, pull_back = jax.vjp(function, x, kernel)
    return y, *pull_back(dy)


def random_shape(seed):
    n, height, width, before, after = np.random.default_rng(seed).integers(1, 14, 5).tolist()
    return n, height, width, before + 4, after, 3


@pytest.mark.parametrize(
    ("n", "height", "width", "before", "after", "size"),
    [
        (24, 32, 32, 8, 64, 3),  # Several chunks.
        (11, 21, 21, 160, 8, 3),  # A prime batch, and a side that tiles do not divide.
        (2, 1, 2, 8, 8, 3),
        (6, 9, 7, 3, 16, 3),
        (36, 32, 32, 3, 4, 3),  # The gradient of the kernel is a sum over four groups.
        (6, 9, 7, 16, 24, 1),
        (2, 9, 9, 8, 8, 5),
        *map(random_shape, range(4)),
    ],
)
def test_matches_lax_with_its_gradients(n, height, width, before, after, size):
    rng = np.random.default_rng(0)
    shapes = (n, height, width, before), (size, size, before, after), (n, height, width, after)
    arrays = [rng.standard_normal(shape, np.float32) for shape in shapes]
    run = jax.jit(value_and_gradients, static_argnums=0)
    with jax.default_matmul_precision("highest"):
        for ours, theirs in zip(run(conv, *arrays), run(reference, *arrays), strict=True):
            assert ours.shape == theirs.shape
            assert relative_error(ours, theirs) < 1e-5


@pytest.mark.parametrize(("side", "before", "size"), [(8, 8, 3), (9, 8, 3), (8, 8, 1), (14, 3, 7)])
def test_stride_2_matches_lax_with_its_gradients(side, before, size):
    rng, half = np.random.default_rng(0), (side + 1) // 2
    shapes = (2, side, side, before), (size, size, before, 6), (2, half, half, 6)
    arrays = [rng.standard_normal(shape, np.float32) for shape in shapes]
    run = jax.jit(value_and_gradients, static_argnums=0)
    with jax.default_matmul_precision("highest"):
        both = [run(functools.partial(f, stride=2), *arrays) for f in (conv, reference)]
    for ours, theirs in zip(*both, strict=True):
        assert relative_error(ours, theirs) < 1e-5


def test_bfloat16_stays_bfloat16_and_close():
    rng = np.random.default_rng(0)
    x, kernel = (rng.standard_normal(s, np.float32) for s in ((2, 8, 8, 16), (3, 3, 16, 16)))
    y = jax.jit(conv)(x.astype(jnp.bfloat16), kernel.astype(jnp.bfloat16))
    assert y.dtype == jnp.bfloat16
    assert relative_error(y, reference(x, kernel)) < 1e-2


@pytest.mark.parametrize(("platform", "native"), [("cpu", False), ("cuda", True), ("tpu", True)])
def test_only_accelerators_get_the_native_convolution(platform, native):
    arrays = np.ones((2, 8, 8, 8), np.float32), np.ones((3, 3, 8, 8), np.float32)
    gradients = jax.jit(jax.grad(lambda x, k: jnp.sum(conv(x, k) ** 2), (0, 1)))
    text = gradients.trace(*arrays).lower(lowering_platforms=(platform,)).as_text()
    assert ("stablehlo.convolution" in text) == native
    assert ("stablehlo.while" in text) != native
