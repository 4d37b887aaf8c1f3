"""What a network is shown of an image."""

import jax
import numpy as np
from ml_collections import ConfigDict

from fsl_jax.data.augment import Augment
from fsl_jax.errors import InputError
from fsl_jax.methods.views.sets import VIEW_SETS


def make_copies(config: ConfigDict, image: np.ndarray, *, seed: int = 0) -> np.ndarray:
    """The uint8 copies [M, H, W, 3] of one square uint8 image that a config trains on.

    A config with `sampling.copies` trains on a few of them at each step.
    """
    image = np.asarray(image)
    if image.dtype != np.uint8 or image.shape != (*image.shape[:1] * 2, 3):
        raise InputError(f"give a uint8 image [side, side, 3], not {image.dtype} {image.shape}.")
    views = jax.jit(VIEW_SETS[config.views].__call__, static_argnums=2)
    pixels, _ = views(jax.random.key(seed), image[None], Augment(**config.augment))
    return np.asarray(pixels[0]).round().astype(np.uint8)
