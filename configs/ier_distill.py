"""IER with multi-head distillation (Rizve et al., 2021): IER, then a student of all its heads.

    fsl-jax train --config=ier_distill:cifar_fs --workdir=runs/ier_distill

The paper's CIFAR-FS scores are 77.87 (1 shot) and 89.74 (5 shots). Ours are in docs/results.md.
"""

from ml_collections import ConfigDict

from fsl_jax.configs import _common, ier


def get_config(argument: str = "cifar_fs") -> ConfigDict:
    c = ier.get_config(_common.data_name(argument))
    c.teacher.kind = "frozen"
    c.loss.update(kl_class=1.0, kl_transform=1.0, mse_invariant=1.0, mse_features=1.0)
    return _common.with_options(c, argument)
