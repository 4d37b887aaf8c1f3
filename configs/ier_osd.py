"""IER's heads distilled online from an EMA teacher: one stage for `ier_distill`'s two.

    fsl-jax train --config=ier_osd:cifar_fs --workdir=runs/ier_osd

Neither paper has it. docs/results.md has its scores, and the trials that chose these settings.
"""

from ml_collections import ConfigDict

from fsl_jax.configs import _common, ier_distill


def get_config(argument: str = "cifar_fs") -> ConfigDict:
    c = ier_distill.get_config(_common.data_name(argument))
    c.teacher.update(kind="ema", scored=False)
    return _common.with_options(c, argument)
