"""Where arrays live and in what precision they are computed."""

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from fsl_jax.errors import choose


def _sharding(*axes: str | None) -> NamedSharding:
    # Not jax.make_mesh: its explicit axes refuse the scatter into the memory bank.
    return NamedSharding(Mesh(np.array(jax.local_devices()), ("batch",)), PartitionSpec(*axes))


def split(axis: int = 0) -> NamedSharding:
    """One axis divided among all local devices."""
    return _sharding(*[None] * axis, "batch")


def replicated() -> NamedSharding:
    """A whole copy on every local device."""
    return _sharding()


def compute_dtype(name: str = "auto") -> str:
    """The dtype of activations. Parameters, statistics and losses are always float32."""
    auto = "float32" if jax.default_backend() == "cpu" else "bfloat16"
    return choose("dtype", name, {"auto": auto, "float32": "float32", "bfloat16": "bfloat16"})
