"""RFS (Tian et al., 2020): plain classification of the base classes.

    fsl-jax train --config=rfs:cifar_fs --workdir=runs/rfs

The paper's CIFAR-FS scores are 71.5 (1 shot) and 86.0 (5 shots). Ours are in docs/results.md.
"""

from ml_collections import ConfigDict

from fsl_jax.configs import _common


def get_config(argument: str = "cifar_fs") -> ConfigDict:
    mini = _common.data_name(argument) == "mini_imagenet"
    c = _common.base(argument, (100, (60, 80)) if mini else (90, (45, 60, 75)))
    c.eval.support_jitter = True
    return _common.with_options(c, argument)
