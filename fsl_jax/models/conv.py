"""The one convolution that backbones call, by the fastest route on each platform."""

import functools

import flax.linen as nn
from jax import Array, lax

from fsl_jax.models.patches import patch_conv
from fsl_jax.models.winograd import winograd_conv


def conv(x: Array, kernel: Array, stride: int = 1) -> Array:
    """Convolution of [N, H, W, C] with [k, k, C, K], for odd k, with k // 2 zeros on each side."""
    cpu, default = (functools.partial(route, stride=stride) for route in (_cpu_conv, _xla_conv))
    return lax.platform_dependent(x, kernel, cpu=cpu, default=default)


def _xla_conv(x: Array, kernel: Array, stride: int) -> Array:
    # "SAME" would pad unevenly at stride 2, unlike PyTorch.
    padding = [(len(kernel) // 2,) * 2] * 2
    layout = ("NHWC", "HWIO", "NHWC")
    return lax.conv_general_dilated(x, kernel, (stride,) * 2, padding, dimension_numbers=layout)


def _cpu_conv(x: Array, kernel: Array, stride: int) -> Array:
    if len(kernel) == 1 or x.shape[-1] <= 4 or stride > 1:
        return patch_conv(x, kernel, stride)
    # Winograd's transforms magnify rounding errors, which bfloat16 cannot afford.
    if len(kernel) == 3 and x.dtype.itemsize >= 4:
        return winograd_conv(x, kernel)
    return _xla_conv(x, kernel, stride)


class Conv(nn.Module):
    """A bias-free convolution, computed in the input's dtype and started He-normal by fan-out."""

    features: int
    size: int = 3
    stride: int = 1

    @nn.compact
    def __call__(self, x: Array) -> Array:
        init = nn.initializers.variance_scaling(2.0, "fan_out", "normal")
        kernel = self.param("kernel", init, (self.size, self.size, x.shape[-1], self.features))
        return conv(x, kernel.astype(x.dtype), self.stride)
