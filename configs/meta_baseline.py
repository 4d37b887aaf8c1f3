"""Meta-Baseline (Chen et al., 2021): a classifier first, then episodes with a scaled cosine.

    fsl-jax train --config=meta_baseline:cifar_fs --workdir=runs/meta_baseline

The classifier is trained in `stages/0`. The scale stays at 10, where the paper's starts.
"""

from ml_collections import ConfigDict

from fsl_jax.configs import _common


def get_config(argument: str = "cifar_fs") -> ConfigDict:
    c = _common.base(argument, (20, ()))
    c.epochs, c.optimizer.decay_epochs = 20, ()  # This holds also for data with its own schedule.
    c.pretrain.update(epochs=100, batch_size=128 if _common.is_benchmark(c.data.name) else 16)
    _common.on_episodes(c, ways=5, shots=3, queries=13)
    c.loss.cosine_episode = 1.0
    c.optimizer.learning_rate = 0.001
    return _common.with_options(c, argument)
