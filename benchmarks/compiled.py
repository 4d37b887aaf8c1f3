"""Compiles a call for an H100, with no GPU at hand, and counts what one step launches and moves.

    pip install 'jax[cuda13]'
    python -m benchmarks.compiled ier:cifar_fs osd:cifar_fs rfs:cifar_fs

Nothing runs, so these are not timings. Exits with 1 if a step holds a loop, for which the host
would have to wait.
"""

import argparse
import math
import re
import sys
from typing import NamedTuple
from unittest import mock

import jax
from jax.experimental import topologies
from ml_collections import ConfigDict

import fsl_jax
from benchmarks.data import noise_split
from fsl_jax.apps.reproduce.cost import stand_in_recipe
from fsl_jax.training.feeding import calls
from fsl_jax.training.multistep import Call, make_call
from fsl_jax.training.recipe import Recipe
from fsl_jax.training.state import abstract_state

_H100 = """
platform_name: "CUDA"  device_description_str: "NVIDIA H100 80GB HBM3"
dnn_version_info { major: 9 minor: 12 }
gpu_device_info {
  cuda_compute_capability { major: 9 }  core_count: 132  fpus_per_core: 128  clock_rate_ghz: 1.98
  threads_per_warp: 32  threads_per_block_limit: 1024  threads_per_core_limit: 2048
  block_dim_limit_x: 2147483647  block_dim_limit_y: 65535  block_dim_limit_z: 65535
  registers_per_core_limit: 65536  registers_per_block_limit: 65536
  shared_memory_per_block: 49152  shared_memory_per_block_optin: 232448
  shared_memory_per_core: 233472  l2_cache_size: 52428800
  device_memory_size: 85000000000  memory_bandwidth: 3352000000000
}
"""
_UNTUNED = {"xla_gpu_autotune_level": 0, "xla_gpu_enable_triton_gemm": False}  # Tuning needs one.
_FREE = {"bitcast", "constant", "get-tuple-element", "parameter", "tuple"}


class Array(NamedTuple):
    dtype: str
    shape: tuple[int, ...]

    @property
    def bytes(self) -> int:
        bits = 8 if self.dtype == "pred" else int(re.sub(r"\D", "", self.dtype))
        return math.prod(self.shape) * bits // 8


class Kernel(NamedTuple):
    operation: str
    writes: list[Array]
    reads: list[Array]


def step_kernels(hlo: str) -> list[Kernel]:
    """Those of the largest loop in an optimised program, which is the loop over steps."""
    bodies = dict(re.findall(r"^%(\S+) [^\n]*\{\n(.*?)^\}", hlo, re.DOTALL | re.MULTILINE))
    body = max((bodies[name] for name in re.findall(r"body=%([\w.-]+)", hlo)), key=len)
    results, kernels = {}, []
    for name, types, operation, operands in re.findall(r"%(\S+) = (.*?) ([\w-]+)\((.*?)\)", body):
        arrays = [
            Array(dtype, tuple(map(int, re.findall(r"\d+", shape))))
            for dtype, shape in re.findall(r"(\w+)\[([\d,]*)\]", types)
        ]
        results[name] = arrays[:1] if operation == "custom-call" else arrays  # Then its scratch.
        if operation not in _FREE:
            reads = [a for operand in re.findall(r"%([\w.-]+)", operands) for a in results[operand]]
            kernels.append(Kernel(operation, results[name], reads))
    return kernels


def absent_h100() -> list[jax.Device]:
    """One to compile for. Call it before any other use of JAX."""
    jax.config.update("jax_platforms", "cpu")
    return topologies.get_topology_desc("", "cuda", target_config=_H100, topology="1x1x1").devices


def compile_for(
    device: list[jax.Device], config: ConfigDict, size: int
) -> tuple[Recipe, Call, jax.stages.Compiled]:
    """A call on as many images as miniImageNet has, and its input's shapes."""
    split = noise_split(config, size)
    recipe = stand_in_recipe(config, split)
    inputs = abstract_state(recipe), next(calls(recipe, 0, ()))[1]
    shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), inputs)
    with mock.patch("jax.devices", return_value=device):
        lowered = make_call(recipe).lower(*shapes)
    return recipe, shapes[1], lowered.compile(_UNTUNED)


def check(spec: str, h100: list[jax.Device]) -> bool:
    recipe, inputs, program = compile_for(
        h100, fsl_jax.load_config(spec, {"dtype": "bfloat16"}), 32
    )
    kernels = step_kernels(program.as_text())
    resident = inputs.resident.shape  # Only a batch of it is read.
    traffic = sum(a.bytes for k in kernels for a in k.writes + k.reads if a.shape != resident)
    loops = sum(kernel.operation == "while" for kernel in kernels)
    images = recipe.images_per_step
    maps = (a for k in kernels for a in k.writes if len(a.shape) == 4 and a.shape[0] == images)
    # A side of 3 is a filter's or the pixels'.
    wide = sum(a.bytes for a in maps if a.dtype == "f32" and 3 not in a.shape)
    sizes = traffic, wide, program.memory_analysis().temp_size_in_bytes
    print("", spec, len(kernels), loops, *(f"{size / 1e9:.2f}" for size in sizes), "", sep=" | ")
    return not loops


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("configs", nargs="+", help="each is given 32 px images")
    specs = parser.parse_args().configs
    h100 = absent_h100()
    print("| | Kernels | Loops | GB read and written | GB of float32 activations | Temporary GB |")
    print("|---" * 6 + "|")
    return int(sum(not check(spec, h100) for spec in specs) > 0)


if __name__ == "__main__":
    sys.exit(main())
