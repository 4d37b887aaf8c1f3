"""The stages that a config trains in turn: any pretraining, and then each generation."""

import copy
from pathlib import Path

from ml_collections import ConfigDict

from fsl_jax.methods.from_config import make_terms

_DECAY_AFTER = 0.9  # Pretraining lowers its rate after this share of its epochs.


def stage_configs(config: ConfigDict) -> list[ConfigDict]:
    """Each stage's config. That of a later stage does not yet name the model before it."""
    if config.pretrain.epochs:
        return [_pretraining(config), config]
    if config.teacher.kind != "frozen":
        return [config]
    stages = [copy.deepcopy(config) for _ in range(config.teacher.generations + 1)]
    for stage in stages:
        stage.teacher.generations = 1
    # With no teacher to share it, the class loss has its whole weight.
    stages[0].teacher.update(kind="none", ramp=False)
    taught = (name for name, term in make_terms(config).items() if term.needs_teacher)
    stages[0].loss.update({"class": 1.0} | dict.fromkeys(taught, 0.0))
    return stages[1:] if config.teacher.path else stages


def stage_folders(config: ConfigDict, workdir: Path) -> list[Path]:
    """Stage N trains in `stages/N`, and the last at the top. A given teacher is stage 0."""
    first = 1 if config.teacher.path else 0
    earlier = range(first, first + len(stage_configs(config)) - 1)
    return [*(workdir / "stages" / str(number) for number in earlier), workdir]


def _pretraining(config: ConfigDict) -> ConfigDict:
    stage, settings = copy.deepcopy(config), config.pretrain
    stage.update(sampler="shuffled", epochs=settings.epochs, batch_size=settings.batch_size)
    stage.loss.update(dict.fromkeys(config.loss, 0.0) | {"class": 1.0})
    decay_epochs = (max(round(_DECAY_AFTER * settings.epochs), 1),)
    stage.optimizer.update(learning_rate=settings.learning_rate, decay_epochs=decay_epochs)
    stage.pretrain.epochs = 0
    return stage
