"""Counts the floating-point operations of a traced program. A multiply-add is two."""

import math
from typing import Any

from jax.extend.core import Jaxpr, jaxprs_in_params

_ARITHMETIC = {"add", "add_any", "sub", "mul", "div", "max", "min", "exp", "log", "rsqrt", "sqrt"}


def count_flops(program: Jaxpr) -> int:
    """Convolutions count as direct ones, padding included, whatever route a device takes."""
    flops = 0
    for equation in program.eqns:
        name, params = equation.primitive.name, equation.params
        inputs: list[Any] = [each.aval for each in equation.invars]
        outputs: list[Any] = [each.aval for each in equation.outvars]
        if name == "dot_general":
            (contracted, _), _ = params["dimension_numbers"]
            flops += 2 * math.prod(inputs[0].shape[axis] for axis in contracted) * outputs[0].size
        elif name == "conv_general_dilated":
            channels = inputs[1].shape[params["dimension_numbers"].rhs_spec[0]]
            flops += 2 * (inputs[1].size // channels) * outputs[0].size
        elif name in _ARITHMETIC or name.startswith("reduce_"):
            flops += max(each.size for each in inputs + outputs)
        # Of the routes for several platforms, the last is the plain one.
        inner = list(jaxprs_in_params(params))[-1 if name == "cond" else 0 :]
        flops += params.get("length", 1) * sum(map(count_flops, inner))
    return flops
