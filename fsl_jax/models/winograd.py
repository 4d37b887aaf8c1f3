"""Winograd's F(4×4, 3×3) convolution (Lavin and Gray, 2016), written for XLA's CPU backend.

Each 4×4 tile of the output comes from a 6×6 tile of the input by 36 products instead of 144, and
the sum over channels turns those into 36 matrix products. The gradients take the same route,
which also avoids the filter gradient of XLA's own CPU convolution, several times slower than its
forward pass.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax


def _toom_cook(points: Sequence[float]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Matrices for which, in one dimension, y = output @ ((kernel @ w) * (input @ x)).

    They evaluate and interpolate polynomials at five `points` and, in their last row, at infinity.
    """
    vanishing = [np.poly([q for q in points if q != p]) for p in points]
    scales = np.array([np.polyval(poly, p) for poly, p in zip(vanishing, points, strict=True)])
    input_ = np.array([[*poly[::-1], 0] for poly in vanishing] + [np.poly(points)[::-1]])
    kernel = np.vstack([np.vander(points, 3, increasing=True) / scales[:, None], [0, 0, 1]])
    output = np.vstack([np.vander(points, 4, increasing=True), [0, 0, 0, 1]]).T
    return input_, kernel, output


# These points round less than half as much as the customary 0, ±1, ±2. With those, enough
# activations land on the wrong side of a kink for gradients to stray 0.3% from the authors'.
_INPUT, _KERNEL, _OUTPUT = _toom_cook((0, 5 / 8, -5 / 8, 3 / 2, -3 / 2))

# Images go through in chunks of about this many values, so that their tiles stay in the cache.
_CHUNK_VALUES = 2**19


@jax.custom_vjp
def winograd_conv(x: Array, kernel: Array) -> Array:
    """Stride-1 convolution of [N, H, W, C] with [3, 3, C, K], zero-padded to keep the size."""
    weights = _kernel_tiles(kernel)

    def convolve(chunk: Array) -> Array:
        return _from_tiles(_to_tiles(chunk, _INPUT) @ weights, chunk.shape)

    return lax.map(convolve, _chunks(x, kernel)).reshape(*x.shape[:3], -1)


def _forward(x: Array, kernel: Array) -> tuple[Array, tuple[Array, Array]]:
    return winograd_conv(x, kernel), (x, kernel)


def _backward(saved: tuple[Array, Array], dy: Array) -> tuple[Array, Array]:
    # dx is dy convolved with the reversed kernel, and <y, dy> = <x, dx>. Differentiating the
    # right-hand side gives the kernel's gradient from the same tiles of dy.
    x, kernel = saved
    weights = _kernel_tiles(_reverse(kernel))

    def accumulate(d_weights: Array, chunks: tuple[Array, Array]) -> tuple[Array, Array]:
        x, dy = chunks
        tiles = _to_tiles(dy, _INPUT)
        d_weights += jnp.einsum("ptk,ptc->pkc", tiles, _to_tiles(x, _OUTPUT.T))
        return d_weights, _from_tiles(tiles @ weights, x.shape)

    chunks = _chunks(x, kernel), _chunks(dy, kernel)
    d_weights, dx = lax.scan(accumulate, jnp.zeros_like(weights), chunks)
    d_reversed = _both_axes(_KERNEL.T, d_weights).reshape(3, 3, *weights.shape[1:]).swapaxes(0, 1)
    return dx.reshape(x.shape), _reverse(d_reversed)


winograd_conv.defvjp(_forward, _backward)


def _reverse(kernel: Array) -> Array:
    return kernel[::-1, ::-1].swapaxes(2, 3)


def _chunks(x: Array, kernel: Array) -> Array:
    """[N, ...] as [chunks, N / chunks, ...]."""
    n, height, width, _ = x.shape
    channels = max(kernel.shape[2:])
    # Every chunk reads all the weights, so wide layers need at least two tiles per channel.
    pixels = max(_CHUNK_VALUES // channels, 2 * channels * 16)
    most = max(pixels // (height * width), 1)
    return x.reshape(-1, max(size for size in range(1, most + 1) if n % size == 0), *x.shape[1:])


def _to_tiles(x: Array, matrix: np.ndarray) -> Array:
    """Cuts [N, H, W, C] into tiles as wide as `matrix` and transforms them, to [36, tiles, C].

    Here and below, the 36 places of a tile go column by column.
    """
    _, height, width, channels = x.shape
    side = matrix.shape[1]
    halo = (side - 4) // 2
    x = jnp.pad(x, ((0, 0), (halo, halo + -height % 4), (halo, halo + -width % 4), (0, 0)))
    x = _mix(matrix, [x[:, i : i + height : 4] for i in range(side)])
    x = _mix(matrix, [x[:, :, :, j : j + width : 4] for j in range(side)])
    return x.reshape(36, -1, channels)


def _from_tiles(tiles: Array, like: tuple[int, ...]) -> Array:
    """[36, tiles, K] back to [N, H, W, K], with the N, H and W of `like`."""
    n, height, width, _ = like
    rows, columns = -(-height // 4), -(-width // 4)
    y = _both_axes(_OUTPUT, tiles).reshape(4, 4, n, rows, columns, -1).transpose(2, 3, 1, 4, 0, 5)
    return y.reshape(n, 4 * rows, 4 * columns, -1)[:, :height, :width]


def _kernel_tiles(kernel: Array) -> Array:
    return _both_axes(_KERNEL, kernel.swapaxes(0, 1)).reshape(36, *kernel.shape[2:])


def _both_axes(matrix: np.ndarray, tiles: Array) -> Array:
    """Applies `matrix` along both axes of the tile that leads `tiles`; the rest is flattened."""
    both = np.kron(matrix, matrix).astype(tiles.dtype)
    return both @ tiles.reshape(both.shape[1], -1)


def _mix(matrix: np.ndarray, slices: Sequence[Array]) -> Array:
    """`matrix @ slices` as plain sums, which skip the zeros and fuse with the slicing."""
    return jnp.stack(
        [sum(float(c) * s for c, s in zip(row, slices, strict=True) if c) for row in matrix]
    )
