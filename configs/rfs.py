"""RFS (Tian et al., 2020): plain classification of the base classes.

    fsl-jax train --config=rfs:cifar_fs --workdir=runs/rfs

The paper's CIFAR-FS scores are 71.5 (1 shot) and 86.0 (5 shots). Ours are in docs/results.md.
"""

from ml_collections import ConfigDict

from fsl_jax.configs import _common


def get_config(argument: str = "cifar_fs") -> ConfigDict:
    c = _common.base(argument)
    c.epochs = 90
    c.optimizer.decay_epochs = (45, 60, 75)
    c.eval.support_jitter = True
    return _common.with_options(c, argument)
