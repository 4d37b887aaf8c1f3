"""CutMix (Yun et al., 2019), as in Eqs. 9 and 10 of the OSD paper."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import betaincinv


class Mix(NamedTuple):
    partners: Array  # [B] the place in the batch of the image that was pasted in.
    pasted: Array  # [M] the share of each copy's pixels that are the partner's.


@dataclasses.dataclass(frozen=True)
class CutMix:
    """Pastes a box of each image's partner into it, copy into like copy, so views keep their label.

    Attributes:
        share: the chance that a copy is mixed. The whole batch shares that draw, and the box.
        alpha: the box leaves Beta(alpha, alpha) of the image, before it is clipped at the edges.
        spare_reference: never mix copy 0.
    """

    share: float
    alpha: float
    spare_reference: bool

    def __call__(self, key: Array, pixels: Array) -> tuple[Array, Mix]:
        """Mixes [B, M, H, W, 3] copies."""
        pair_key, share_key, size_key, centre_key = jax.random.split(key, 4)
        images, copies, height, width, _ = pixels.shape
        mixed = jax.random.bernoulli(share_key, self.share, (copies,))
        if self.spare_reference:
            mixed = mixed.at[0].set(False)
        side = jnp.sqrt(1 - _beta(size_key, self.alpha, copies)) * mixed
        y, x = jax.random.uniform(centre_key, (2, copies))
        box = _span(y, side, height)[:, :, None] & _span(x, side, width)[:, None, :]
        partners = jax.random.permutation(pair_key, images)
        pixels = jnp.where(box[..., None], pixels[partners], pixels)
        return pixels, Mix(partners, box.mean(axis=(1, 2)))


def _beta(key: Array, alpha: float, count: int) -> Array:
    """Draws from Beta(alpha, alpha) by 4,096 of its quantiles, finer than a box's pixels.

    `jax.random.beta` loops until it accepts a draw, and a GPU waits for the host at each turn.
    """
    quantiles = betaincinv(alpha, alpha, (np.arange(4096) + 0.5) / 4096)
    return jax.random.choice(key, quantiles.astype(np.float32), (count,))


def _span(centre: Array, side: Array, size: int) -> Array:
    """[M, size] whether each pixel's middle is in the box, given as shares of the image's side."""
    return jnp.abs((jnp.arange(size) + 0.5) / size - centre[:, None]) < side[:, None] / 2
