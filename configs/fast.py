"""The accuracy of RFS for a small part of its cost: Muon, half the widths, and turned images.

    fsl-jax train --config=fast:cifar_fs --workdir=runs/fast

The scores, the time and what each ingredient is worth are in docs/results.md.
"""

from ml_collections import ConfigDict

from fsl_jax.configs import _common


def get_config(argument: str = "cifar_fs") -> ConfigDict:
    c = _common.base(argument, (25, ()))
    c.epochs = 25  # This holds also for data that has a schedule of its own.
    # A folder may have too few images for a batch of 256, or for enough steps with one.
    c.batch_size = 256 if _common.is_benchmark(c.data.name) else 64
    c.checkpoint_every = 300
    c.augment.jitter = min(c.augment.jitter, 0.2)
    # One pass over each image: half are turned, and the classifier names the class and the turn.
    c.views = "m4"
    c.sampling.copies = 1
    c.loss.equivariance = 1.0
    c.model.update(joint_labels=True, cosine_scale=20.0, drop_rate=0.0)
    _common.scale_widths(c, 1 / 2)
    c.optimizer.update(name="muon", learning_rate=0.02, nesterov=True, weight_decay=0.1)
    c.optimizer.update(schedule="linear", warmup_share=0.068, decay_share=0.6, decay_epochs=())
    c.eval.every = 5
    return _common.with_options(c, argument, long)


def long(c: ConfigDict) -> None:
    """Three times the FLOPs, most of them for a wider network."""
    c.epochs = 32
    _common.scale_widths(c, 3 / 2)
