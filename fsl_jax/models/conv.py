"""The one convolution that backbones call, by the fastest route on each platform."""

import flax.linen as nn
from jax import Array, lax

from fsl_jax.models.patches import patch_conv
from fsl_jax.models.winograd import winograd_conv


def conv(x: Array, kernel: Array) -> Array:
    """Stride-1 convolution of [N, H, W, C] with [k, k, C, K], zero-padded to keep the size."""
    return lax.platform_dependent(x, kernel, cpu=_cpu_conv, default=_xla_conv)


def _xla_conv(x: Array, kernel: Array) -> Array:
    layout = ("NHWC", "HWIO", "NHWC")
    return lax.conv_general_dilated(x, kernel, (1, 1), "SAME", dimension_numbers=layout)


def _cpu_conv(x: Array, kernel: Array) -> Array:
    if kernel.shape[0] == 1 or x.shape[-1] <= 4:
        return patch_conv(x, kernel)
    # Winograd's transforms magnify rounding errors, which bfloat16 cannot afford.
    if kernel.shape[:2] == (3, 3) and x.dtype.itemsize >= 4:
        return winograd_conv(x, kernel)
    return _xla_conv(x, kernel)


class Conv(nn.Module):
    """A bias-free convolution, computed in the input's dtype and started He-normal by fan-out."""

    features: int
    size: int = 3

    @nn.compact
    def __call__(self, x: Array) -> Array:
        init = nn.initializers.variance_scaling(2.0, "fan_out", "normal")
        kernel = self.param("kernel", init, (self.size, self.size, x.shape[-1], self.features))
        return conv(x, kernel.astype(x.dtype))
