"""IER (Rizve et al., 2021): features both invariant and equivariant to 16 transformations.

    fsl-jax train --config=ier:cifar_fs --workdir=runs/ier

The paper's CIFAR-FS scores are 76.83 (1 shot) and 89.26 (5 shots). Ours are in docs/results.md.
"""

from ml_collections import ConfigDict

from fsl_jax.configs import _common


def get_config(argument: str = "cifar_fs") -> ConfigDict:
    c = _common.base(argument, (65, (60,)))
    c.views = "m16"
    c.loss.equivariance = 1.0
    c.loss.invariance = 1.0
    return _common.with_options(c, argument)
