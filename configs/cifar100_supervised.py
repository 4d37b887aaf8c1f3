"""IER's losses in ordinary classification, with WRN-28-10: Table 13 of Rizve et al. (2021).

    fsl-jax train --config=cifar100_supervised:cifar100 --workdir=runs/cifar100

The paper's error rate is 16.84%, against 18.78% for one view and the class loss alone.
"""

from ml_collections import ConfigDict

from fsl_jax.configs import _common


def get_config(argument: str = "cifar100") -> ConfigDict:
    c = _common.base(argument, (200, (60, 120, 160)))
    _common.wrn28(c)
    c.batch_size = 128
    c.optimizer.update(learning_rate=0.1, decay_factor=0.2)
    c.augment.jitter = 0.0
    c.views = "m12"
    c.loss.update(equivariance=1.0, invariance=1.0)
    return _common.with_options(c, argument)
