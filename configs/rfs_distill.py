"""RFS-distill (Tian et al., 2020): RFS, then two generations, each taught by the one before.

    fsl-jax train --config=rfs_distill:cifar_fs --workdir=runs/rfs_distill

The paper's CIFAR-FS scores are 73.9 (1 shot) and 86.9 (5 shots). Ours are in docs/results.md.
"""

from ml_collections import ConfigDict

from fsl_jax.configs import _common, rfs


def get_config(argument: str = "cifar_fs") -> ConfigDict:
    c = rfs.get_config(_common.data_name(argument))
    c.teacher.update(kind="frozen", generations=2)
    c.loss.update({"class": 0.5, "kl_class": 0.5})
    return _common.with_options(c, argument)
