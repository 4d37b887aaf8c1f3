"""A config resolved against its data: the pieces that the step is made of."""

import dataclasses

import jax
import optax
from ml_collections import ConfigDict

from fsl_jax import devices
from fsl_jax.config import check_values
from fsl_jax.data.store import Split
from fsl_jax.errors import InputError, choose
from fsl_jax.models.model import Preprocessing
from fsl_jax.models.network import BACKBONES, Architecture, Network
from fsl_jax.objectives.terms import TERMS
from fsl_jax.views.augment import Augment
from fsl_jax.views.sets import VIEW_SETS, ViewSet


@dataclasses.dataclass(frozen=True, eq=False)
class Recipe:
    config: ConfigDict
    network: Network
    preprocessing: Preprocessing
    views: ViewSet
    augment: Augment
    schedule: optax.Schedule
    optimizer: optax.GradientTransformation
    bank_rows: int  # 0 without a bank.
    steps_per_epoch: int
    last_step: int


def check_config(config: ConfigDict) -> None:
    """Every check that needs no data, so that no mistake waits for a download."""
    check_values(config)
    devices.compute_dtype(config.dtype)
    choose("backbone", config.model.backbone, BACKBONES)
    for term in config.loss:
        choose("loss term", term, TERMS)
    if choose("view set", config.views, VIEW_SETS).labels < 2 and config.loss.equivariance:
        raise InputError(
            f"the equivariance loss needs transformations to tell apart, but the view set "
            f"'{config.views}' has none. Set config.views=m16, or config.loss.equivariance=0."
        )
    count = jax.local_device_count()
    if config.batch_size % count:
        raise InputError(
            f"config.batch_size is {config.batch_size}, which the {count} devices do not divide. "
            f"Choose a multiple of {count}."
        )


def make_recipe(config: ConfigDict, split: Split) -> Recipe:
    """Resolves a checked config for training on `split`. Compiles nothing."""
    images, size = split.images.shape[:2]
    contrasts = bool(config.loss.invariance)
    if images < config.batch_size + contrasts:  # Negatives come from outside the batch.
        raise InputError(
            f"config.batch_size is {config.batch_size}, too large for {images} training images."
        )
    if config.augment.padding >= size:
        raise InputError(f"config.augment.padding must be less than the images' {size} px.")
    views = VIEW_SETS[config.views]
    architecture = Architecture(
        **config.model,
        classes=len(split.classes),
        transforms=views.labels if config.loss.equivariance else 0,
        invariant_dimensions=config.invariance.dimensions if contrasts else 0,
    )
    steps_per_epoch = images // config.batch_size
    steps = config.epochs * steps_per_epoch
    sgd = config.optimizer
    schedule = optax.piecewise_constant_schedule(
        sgd.learning_rate, {epoch * steps_per_epoch: sgd.decay_factor for epoch in sgd.decay_epochs}
    )
    return Recipe(
        config=config,
        network=Network(architecture, devices.compute_dtype(config.dtype)),
        preprocessing=Preprocessing(size, config.data.mean, config.data.std),
        views=views,
        augment=Augment(**config.augment),
        schedule=schedule,
        # PyTorch's SGD: decay joins the gradient, before momentum, for every parameter.
        optimizer=optax.chain(
            optax.add_decayed_weights(sgd.weight_decay), optax.sgd(schedule, sgd.momentum)
        ),
        bank_rows=images if contrasts else 0,
        steps_per_epoch=steps_per_epoch,
        last_step=steps if config.max_steps is None else min(steps, config.max_steps),
    )
