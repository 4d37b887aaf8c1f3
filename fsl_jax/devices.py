"""Where arrays live, in what precision they are computed, and where compiled programs are kept."""

import functools
import warnings
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.experimental.compilation_cache import compilation_cache
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from fsl_jax import files
from fsl_jax.errors import InputError, choose

_CACHE_BYTES = 2**31


def _sharding(*axes: str | None, local: bool) -> NamedSharding:
    # The devices go in the hosts' order, so that each host holds one stretch of a batch.
    ordered = sorted(jax.local_devices() if local else jax.devices(), key=lambda d: d.process_index)
    # `jax.make_mesh` would make explicit axes, which refuse a scatter into a term's state.
    return NamedSharding(Mesh(np.array(ordered), ("batch",)), PartitionSpec(*axes))


def batch_sharding(axis: int = 0, *, local: bool = False) -> NamedSharding:
    """One axis divided among the devices of all hosts, or of this one."""
    return _sharding(*[None] * axis, "batch", local=local)


def replicated(*, local: bool = False) -> NamedSharding:
    """A whole copy on every device of all hosts, or of this one."""
    return _sharding(local=local)


def put(tree: Any, sharding: NamedSharding) -> Any:
    """Places arrays of which each host has a part. Unlike `device_put`, it waits for no host."""
    return jax.tree.map(lambda x: jax.make_array_from_process_local_data(sharding, x), tree)


def check_batch_size(size: int) -> None:
    if size % (count := jax.device_count()):
        raise InputError(
            f"the batch size is {size}, which the {count} devices do not divide. "
            f"Choose a multiple of {count}."
        )


def memory() -> int | None:
    """The bytes that an accelerator lets JAX use."""
    return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")


def compute_dtype(name: str = "auto") -> str:
    """The dtype of activations. Parameters, statistics and losses are always float32."""
    auto = "float32" if jax.default_backend() == "cpu" else "bfloat16"
    return choose("dtype", name, {"auto": auto, "float32": "float32", "bfloat16": "bfloat16"})


@functools.cache
def cpu_has_bfloat16() -> bool:
    """Whether Linux lists AVX-512's bfloat16 instructions for this processor."""
    info = Path("/proc/cpuinfo")
    return info.exists() and "avx512_bf16" in info.read_text()


def keep_compiled() -> None:
    """Turns JAX's persistent cache on, unless the user has chosen a place for it.

    It is the user's own, and not in the workdir: whoever can write to it can run code.
    Several hosts get none. Only process 0 writes it, so with separate homes it alone would skip
    compiling, while on GPUs the others wait for its share of the autotuning.
    """
    if jax.config.values["jax_compilation_cache_dir"] is None and jax.process_count() == 1:
        folder = files.cache_folder() / "compiled"
        # After a write that was cut short, JAX would cache nothing more.
        for entry in folder.glob("*-cache"):
            if not entry.with_name(entry.name.removesuffix("cache") + "atime").exists():
                entry.unlink(missing_ok=True)
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_compilation_cache_max_size", _CACHE_BYTES)
        compilation_cache.reset_cache()  # JAX reads these settings only once.
        # On a full disk, JAX would warn for every function, although nothing is lost.
        warnings.filterwarnings("ignore", "Error writing persistent compilation cache")
    if jax.config.values["jax_persistent_cache_min_compile_time_secs"] == 1:  # JAX's default.
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
