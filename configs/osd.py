"""Online self-distillation: one stage, with CutMix, taught by the student's own running average.

    fsl-jax train --config=osd:cifar_fs --workdir=runs/osd

The paper's CIFAR-FS scores are 76.18 (1 shot) and 87.1 (5 shots). Ours are in docs/results.md.
"""

from ml_collections import ConfigDict

from fsl_jax.configs import _common, rfs


def get_config(argument: str = "cifar_fs") -> ConfigDict:
    c = rfs.get_config(_common.data_name(argument))
    c.epochs = 200
    c.optimizer.schedule = "cosine"
    c.teacher.kind = "ema"
    c.loss.update({"class": 0.5, "kl_class": 0.5})
    c.cutmix.share = 1.0
    if c.eval.ways:  # Meta-Dataset keeps its own number of episodes.
        c.eval.episodes = 6000
    return _common.with_options(c, argument)
