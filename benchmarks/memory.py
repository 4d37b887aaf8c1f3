"""The memory that batch 64 × 16 copies at 84 px needs on one device, by the compiler's account.

    pip install 'jax[cuda13]'
    python -m benchmarks.memory ier:mini_imagenet ier_distill:mini_imagenet

It compiles for an H100, and needs none. Exits with 1 if a recomputing step passes 16 GB.
"""

import argparse
import sys

import jax

import fsl_jax
from benchmarks.compiled import absent_h100, compile_for
from fsl_jax.training.multistep import memory_needed


def gigabytes(h100: list[jax.Device], spec: str, remat: bool) -> float:
    config = fsl_jax.load_config(spec, {"dtype": "bfloat16", "remat": remat})
    return memory_needed(compile_for(h100, config, 84)[-1]) / 1e9


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("configs", nargs="+")
    args = parser.parse_args()
    device, most = absent_h100(), 0.0
    print(f"| GB on {device[0].device_kind} | Kept | Recomputed |\n|---|---|---|")
    for spec in args.configs:
        kept, recomputed = (gigabytes(device, spec, remat) for remat in (False, True))
        print(f"| {spec} | {kept:.1f} | {recomputed:.1f} |", flush=True)
        most = max(most, recomputed)
    return int(most > 16)


if __name__ == "__main__":
    sys.exit(main())
