"""What an exported model records beside its weights."""

import dataclasses
from collections.abc import Iterable

from ml_collections import ConfigDict

from fsl_jax.apps.train.scores import training_splits
from fsl_jax.data.split import Split
from fsl_jax.data.store import Store
from fsl_jax.evaluation.calibration import best_margin
from fsl_jax.evaluation.encoder import Encoder
from fsl_jax.evaluation.features import plain_features
from fsl_jax.evaluation.overlap import training_hashes
from fsl_jax.evaluation.protocol import episode_protocol
from fsl_jax.models.model import Model
from fsl_jax.models.origin import Origin
from fsl_jax.training.fit import with_lineage

_IMAGES_PER_CLASS = 32  # This many are enough for the mean and the margin.


def origin_of(
    config: ConfigDict,
    store: Store,
    base: Split,
    step: int,
    start: Model | None,
    teacher: Model | None,
) -> Origin:
    """How a model was trained, with the classes that it met through its start or its teacher."""
    protocol = episode_protocol(config)
    augment = dataclasses.asdict(protocol.support_augment)
    origin = Origin(
        data=store.identity,
        splits=training_splits(config),
        views=config.views,
        step=step,
        generation=0,
        weights="teacher" if config.teacher.kind == "ema" and config.teacher.scored else "student",
        dtype=config.dtype,
        support={"copies": protocol.support_copies, "augment": augment},
    )
    if not config.loss["class"] and not config.loss.kl_class:
        origin["untrained_classifier"] = True
    return with_lineage(origin, base, start, teacher)


def with_statistics(
    model: Model, base: Split, held_out: Split | None, pretrained: Iterable[Model | None]
) -> Model:
    """Adds the mean feature and the margin, which `classify` uses, and its images' hashes."""
    encoder, margin = Encoder((model,)), None
    mean = plain_features(encoder, base.first(_IMAGES_PER_CLASS)).mean(axis=0)
    if held_out:
        sample = held_out.first(_IMAGES_PER_CLASS)
        margin = best_margin(plain_features(encoder, sample) - mean, sample.counts)
    hashes = training_hashes(base, pretrained)
    return dataclasses.replace(model, base_mean=mean, margin=margin, image_hashes=hashes)
