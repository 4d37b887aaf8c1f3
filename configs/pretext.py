"""Classification with one self-supervised task beside it: Table 8 of Rizve et al. (2021).

    fsl-jax train --config=pretext:cifar_fs --config.views=jigsaw --workdir=runs/jigsaw

The tasks are rotation (the default), location, context and jigsaw.
"""

from ml_collections import ConfigDict

from fsl_jax.configs import _common, ier


def get_config(argument: str = "cifar_fs") -> ConfigDict:
    c = ier.get_config(_common.data_name(argument))
    c.views = "rotation"  # The equivariance head and loss learn the task's label.
    c.loss.invariance = 0.0
    return _common.with_options(c, argument)
