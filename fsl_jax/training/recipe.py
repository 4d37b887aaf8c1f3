"""A method with its data, and the settings of the run that trains it."""

import dataclasses
import functools
import json
from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from fsl_jax import devices, hosts
from fsl_jax.data.benchmarks import PRETRAINED_SIZE
from fsl_jax.data.loader import Loader
from fsl_jax.data.split import Split
from fsl_jax.errors import InputError
from fsl_jax.methods.checks import check_teacher
from fsl_jax.methods.from_config import make_method
from fsl_jax.methods.method import Method
from fsl_jax.methods.teachers import FrozenTeacher
from fsl_jax.models.model import Model, Preprocessing
from fsl_jax.models.network import Network, describe_network


@dataclasses.dataclass(frozen=True, eq=False)
class Recipe:
    """The fields from `seed` on mean what the config keys of those names mean."""

    method: Method
    data: Split
    preprocessing: Preprocessing
    steps: int
    start: Model | None = None  # The network starts with this model's backbone.
    seed: int = 0
    dtype: str = "auto"
    remat: bool | None = None
    frozen_statistics: bool = False
    steps_per_call: int | None = None
    log_every: int = 50
    checkpoint_every: int = 1000
    resized_crop: bool = False
    workers: int | None = None

    def __post_init__(self) -> None:
        method, (images, side) = self.method, self.data.images.shape[:2]
        size = method.sampler.batch_size
        if images < size + bool(method.negatives):  # Negatives come from outside the batch.
            raise InputError(
                f"the batch size is {size}, too large for {images} training images. "
                "Choose a smaller one."
            )
        if method.augment.padding >= side:
            raise InputError(f"the augmentation's padding must be less than the images' {side} px.")
        if self.remat and not self.can_remat:
            raise InputError("remat is on, but the backbone has no field `remat`.")
        devices.check_batch_size(size)
        method.sampler(self.data, self.seed, 0)  # A sampler refuses data that is too small for it.
        try:  # Without this, the run would fail only when it exports its model.
            json.dumps(describe_network(self.network))
            hash(self.network)
        except TypeError as error:
            raise InputError(
                f"a backbone's arguments must be numbers, text or tuples of those ({error})."
            ) from error

    @functools.cached_property
    def network(self) -> Network:
        backbone = self.method.backbone.clone(remat=True) if self.remat else self.method.backbone
        heads = self.method.heads(len(self.data.classes))
        return Network(backbone, heads, devices.compute_dtype(self.dtype), self.frozen_statistics)

    @property
    def loader(self) -> Loader:
        """Reads this host's part of each batch."""
        sampler, negatives = self.method.sampler, self.method.negatives
        pixels: Any = "crops" if self.resized_crop else "whole"
        part = hosts.own_part(sampler.batch_size)
        return Loader(self.data, sampler, self.seed, negatives, pixels, part)

    @property
    def can_remat(self) -> bool:
        return hasattr(self.method.backbone, "remat")

    @property
    def images_per_step(self) -> int:
        """The images that the network sees in a step, with their copies."""
        return self.method.sampler.batch_size * self.method.views.copies


def make_recipe(
    config: ConfigDict, data: Split, teacher: Model | None = None, start: Model | None = None
) -> Recipe:
    """Resolves a checked config for training on `data`. It compiles nothing."""
    images, side = data.images.shape[:2]
    steps_per_epoch = max(images // config.batch_size, 1)
    if start and start.is_transformer:  # Small images would give it only a handful of patches.
        side = max(side, min(start.preprocessing.image_size, PRETRAINED_SIZE))
    settings = ["dtype", "remat", "frozen_statistics"]
    settings += ["steps_per_call", "log_every", "checkpoint_every"]
    recipe = Recipe(
        make_method(config, steps_per_epoch, FrozenTeacher(teacher) if teacher else None),
        data,
        Preprocessing(side, config.data.mean, config.data.std),
        count_steps(config, images),
        start,
        # With its teacher's seed, a student would start from the same weights and batches.
        seed=(config.seed + 1_000_003 * generation(teacher)) % 2**31,
        resized_crop=config.data.resized_crop,
        workers=config.data.workers,
        **{key: config[key] for key in settings},
    )
    if teacher:
        check_teacher(teacher, config, recipe.network, data.classes, side)
    return recipe


def generation(teacher: Model | None) -> int:
    """How many frozen teachers come before a student of this one."""
    return teacher.origin["generation"] + 1 if teacher else 0


def count_steps(config: ConfigDict | Mapping[str, Any], images: int) -> int:
    """The steps of one stage on so many training images."""
    steps = config["epochs"] * (images // config["batch_size"])
    return steps if config["max_steps"] is None else min(steps, config["max_steps"])
