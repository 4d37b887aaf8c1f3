"""Prototypical networks (Snell et al., 2017): training on episodes, with RFS's schedule.

    fsl-jax train --config=protonet:cifar_fs --workdir=runs/protonet

As in the paper, training episodes have more ways than test episodes.
"""

from ml_collections import ConfigDict

from fsl_jax.configs import _common, rfs


def get_config(argument: str = "cifar_fs") -> ConfigDict:
    c = rfs.get_config(_common.data_name(argument))
    _common.on_episodes(c, ways=16 if _common.is_benchmark(c.data.name) else 4, shots=3, queries=5)
    c.loss.euclidean_episode = 1.0
    return _common.with_options(c, argument)
