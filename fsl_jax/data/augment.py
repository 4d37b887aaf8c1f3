"""The standard augmentation. Functions take one [H, W, 3] image with values from 0 to 255."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array, lax

BRIGHTNESS, CONTRAST, SATURATION = range(3)


@dataclasses.dataclass(frozen=True)
class Augment:
    """Random crop after `padding` px of black, colour factors in 1 ± `jitter`, and mirroring."""

    padding: int
    jitter: float
    flip: bool

    def __call__(self, key: Array, image: Array) -> Array:
        shift_key, look_key = jax.random.split(key)
        return self.jitter_and_flip(look_key, self.shift(shift_key, image))

    def shift(self, key: Array, image: Array) -> Array:
        """Pads with black and crops back to the same size, as float32."""
        p = self.padding
        top, left = jax.random.randint(key, (2,), 0, 2 * p + 1)
        padded = jnp.pad(image, ((p, p), (p, p), (0, 0)))
        return lax.dynamic_slice(padded, (top, left, 0), image.shape).astype(jnp.float32)

    def jitter_and_flip(self, key: Array, image: Array) -> Array:
        u = jax.random.uniform(key, (7,))
        if self.jitter:
            factors = 1 + self.jitter * (2 * u[:3] - 1)
            image = adjust_colour(image, order=jnp.argsort(u[3:6]), factors=factors)
        if self.flip:
            image = jnp.where(u[6] < 0.5, image[:, ::-1], image)
        return image


def adjust_colour(image: Array, *, order: Array, factors: Array) -> Array:
    """Applies the three adjustments in `order`, the i-th by `factors[i]`, clipping after each.

    Each blends the image with a base: black, its mean grey level, or its grey version.
    """
    for adjustment, factor in zip(order, factors, strict=True):
        grey = 0.299 * image[..., 0:1] + 0.587 * image[..., 1:2] + 0.114 * image[..., 2:3]
        base = (adjustment == CONTRAST) * grey.mean() + (adjustment == SATURATION) * grey
        image = jnp.clip(base + factor * (image - base), 0, 255)
    return image
