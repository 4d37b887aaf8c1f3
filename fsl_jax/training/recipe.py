"""A config resolved against its data: the pieces that the step is made of."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import optax
from ml_collections import ConfigDict

from fsl_jax import devices
from fsl_jax.data.augment import Augment
from fsl_jax.data.split import Split
from fsl_jax.errors import InputError
from fsl_jax.methods.checks import check_teacher
from fsl_jax.methods.optimizers import OPTIMIZERS
from fsl_jax.methods.schedules import LossWeights, learning_rate, loss_weights
from fsl_jax.methods.teachers import EmaTeacher, FrozenTeacher, Teacher
from fsl_jax.methods.views.cutmix import CutMix
from fsl_jax.methods.views.sets import ViewSet, view_set
from fsl_jax.models.model import Model, Preprocessing
from fsl_jax.models.network import Architecture, Network


@dataclasses.dataclass(frozen=True, eq=False)
class Recipe:
    config: ConfigDict
    network: Network
    preprocessing: Preprocessing
    views: ViewSet
    augment: Augment
    cutmix: CutMix | None
    teacher: Teacher | None
    start: Model | None  # Whose backbone the network starts with.
    generation: int  # How many frozen teachers came before.
    loss_weights: LossWeights
    schedule: optax.Schedule
    optimizer: optax.GradientTransformation
    bank_rows: int  # 0 without a bank.
    steps_per_epoch: int
    last_step: int

    @property
    def images_per_step(self) -> int:
        """Copies count."""
        return self.config.batch_size * self.views.copies

    @property
    def seed(self) -> int:
        """A student has its own, or it would start from its teacher's first weights and batches."""
        return (self.config.seed + 1_000_003 * self.generation) % 2**31


def make_recipe(
    config: ConfigDict, split: Split, frozen: Model | None = None, start: Model | None = None
) -> Recipe:
    """Resolves a checked config for training on `split`, taught by `frozen`. Compiles nothing."""
    images, size = split.images.shape[:2]
    contrasts = bool(config.loss.invariance)
    if images < config.batch_size + contrasts:  # Negatives come from outside the batch.
        raise InputError(
            f"config.batch_size is {config.batch_size}, too large for {images} training images. "
            "Choose a smaller one."
        )
    if config.augment.padding >= size:
        raise InputError(f"config.augment.padding must be less than the images' {size} px.")
    views, augment = view_set(config), Augment(**config.augment)
    architecture = Architecture(
        **config.model,
        classes=len(split.classes),
        transforms=views.labels if config.loss.equivariance else 0,
        invariant_dimensions=config.invariance.dimensions if contrasts else 0,
    )
    network = Network(architecture, devices.compute_dtype(config.dtype), bool(config.remat))
    preprocessing = Preprocessing(size, config.data.mean, config.data.std)
    teacher: Teacher | None = None
    if frozen:
        check_teacher(frozen, config, architecture, split.classes, size)
        teacher = FrozenTeacher(frozen)
    elif config.teacher.kind == "ema":
        teacher = EmaTeacher(network, preprocessing, config.teacher.decay)
    steps_per_epoch = images // config.batch_size
    schedule = learning_rate(config, steps_per_epoch)
    return Recipe(
        config=config,
        network=network,
        preprocessing=preprocessing,
        views=views,
        augment=dataclasses.replace(augment, padding=0) if config.data.resized_crop else augment,
        # Copy 0 is the invariance loss's reference, and what the bank remembers.
        cutmix=CutMix(**config.cutmix, spare_reference=contrasts) if config.cutmix.share else None,
        teacher=teacher,
        start=start,
        generation=frozen.origin["generation"] + 1 if frozen else 0,
        loss_weights=loss_weights(config, steps_per_epoch),
        schedule=schedule,
        optimizer=OPTIMIZERS[config.optimizer.name](config.optimizer, schedule),
        bank_rows=images if contrasts else 0,
        steps_per_epoch=steps_per_epoch,
        last_step=count_steps(config, images),
    )


def count_steps(config: ConfigDict | Mapping[str, Any], images: int) -> int:
    """The steps of one stage on so many training images."""
    steps = config["epochs"] * (images // config["batch_size"])
    return steps if config["max_steps"] is None else min(steps, config["max_steps"])
