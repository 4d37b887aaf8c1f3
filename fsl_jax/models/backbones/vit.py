"""The vision transformer (Dosovitskiy et al., 2021), also in DINOv2's and SigLIP's forms."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from fsl_jax.models.backbones.transformer import AttentionPool, Linear, run_blocks


class VisionTransformer(nn.Module):
    """[N, H, W, 3] images to [N, width] features. The defaults are DINOv2-small's.

    Attributes:
        grid: the patches along a side that the positions were learnt for. They are resized to fit.
        antialias: smooth the positions when they are shrunk.
        extra_tokens: the class token, which gives the features, and any registers. With none, the
            patches are pooled by attention.
    """

    width: int = 384
    depth: int = 12
    attention_heads: int = 6
    mlp_width: int = 1536
    patch: int = 14
    grid: int = 37
    antialias: bool = False
    extra_tokens: int = 1
    epsilon: float = 1e-6
    tanh_gelu: bool = False
    remat: bool = False

    @nn.compact
    def __call__(self, images: Array, *, train: bool, step: Array | int) -> Array:
        count, patch, start = len(images), self.patch, nn.initializers.normal(0.02)
        rows, columns = (side // patch for side in images.shape[1:3])
        x = images[:, : rows * patch, : columns * patch].reshape(count, rows, patch, columns, -1)
        x = Linear(self.width, x.dtype, name="patches")(
            x.swapaxes(2, 3).reshape(count, rows, columns, -1)
        )
        positions = self.param("positions", start, (self.grid, self.grid, self.width))
        x = (x + _resized(positions, rows, columns, self.antialias)).reshape(count, -1, self.width)
        names = "attention_heads", "mlp_width", "epsilon", "tanh_gelu"
        sizes: Any = {name: getattr(self, name) for name in names} | {"dtype": images.dtype}
        if not self.extra_tokens:
            x = run_blocks(x, self.depth, slice(None), remat=self.remat, **sizes)
            return AttentionPool(**sizes, name="pool")(x)
        extra = self.param("extra_tokens", start, (self.extra_tokens, self.width))
        x = jnp.concatenate([jnp.broadcast_to(extra, (count, *extra.shape)), x], axis=1)
        return run_blocks(x, self.depth, slice(1), remat=self.remat, **sizes)[:, 0]


def _resized(positions: Array, rows: int, columns: int, antialias: bool) -> Array:
    """PyTorch's bicubic interpolation, which is JAX's only with antialiasing."""
    if positions.shape[:2] == (rows, columns):
        return positions
    if antialias:
        return jax.image.resize(positions, (rows, columns, positions.shape[2]), "cubic")
    down, across = (_cubic_weights(len(positions), new) for new in (rows, columns))
    return jnp.einsum("ri,cj,ijd->rcd", down, across, positions, precision="highest")


def _cubic_weights(old: int, new: int) -> np.ndarray:
    """The [new, old] weights of Keys's kernel with a = -0.75. The border's values are repeated."""
    centres = (np.arange(new)[:, None] + 0.5) * old / new - 0.5
    taps = np.floor(centres).astype(int) + np.arange(-1, 3)
    d = np.abs(centres - taps)
    weights = np.where(d <= 1, (1.25 * d - 2.25) * d**2 + 1, -0.75 * (((d - 5) * d + 8) * d - 4))
    return np.einsum("nt,nto->no", weights, np.eye(old)[taps.clip(0, old - 1)]).astype(np.float32)
