"""Builds the `Method` that a config describes."""

from collections.abc import Callable

import flax.linen as nn
from jax import Array
from ml_collections import ConfigDict

from fsl_jax.data.augment import Augment
from fsl_jax.data.samplers import Episodes, Sampler, ShuffledBatches
from fsl_jax.errors import InputError
from fsl_jax.keys import KEYS
from fsl_jax.methods.method import Method, Term, Weight
from fsl_jax.methods.optimizers import make_optimizer
from fsl_jax.methods.schedules import learning_rate
from fsl_jax.methods.teachers import EmaTeacher, Teacher
from fsl_jax.methods.terms import TERMS
from fsl_jax.methods.views.cutmix import CutMix
from fsl_jax.methods.views.sets import view_set
from fsl_jax.models.backbones import BACKBONES, argument_names
from fsl_jax.plugins import Registry


def _episodes(config: ConfigDict) -> Episodes:
    ways, shots = config.episode.ways, config.episode.shots
    each, rest = divmod(config.batch_size, ways)
    if rest or each <= shots:
        raise InputError(
            f"config.batch_size is {config.batch_size}, but an episode has {ways} ways, each with "
            f"{shots} shots and some queries. Choose a multiple of {ways} above {ways * shots}."
        )
    return Episodes(ways, shots, each - shots)


# Each makes a sampler of `config.batch_size` images.
SAMPLERS = Registry[Callable[[ConfigDict], Sampler]](
    "sampler", {"shuffled": lambda c: ShuffledBatches(c.batch_size), "episodes": _episodes}
)


def make_method(config: ConfigDict, steps_per_epoch: int, frozen: Teacher | None = None) -> Method:
    """The method of a checked config. `frozen` is the teacher, if the config asks for one."""
    schedule = learning_rate(config, steps_per_epoch)
    # Meta-Dataset's random crops take the place of the padding.
    padding = 0 if config.data.resized_crop else config.augment.padding
    # Copy 0 is the invariance loss's reference, and what its bank remembers, so it is never mixed.
    cutmix = CutMix(**config.cutmix, spare_reference=bool(config.loss.invariance))
    return Method(
        backbone=make_backbone(config),
        sampler=SAMPLERS[config.sampler](config),
        terms=_weighted_terms(config, steps_per_epoch),
        optimizer=make_optimizer(config.optimizer, schedule),
        views=view_set(config),
        augment=Augment(padding, config.augment.jitter, config.augment.flip),
        cutmix=cutmix if cutmix.share else None,
        teacher=EmaTeacher(config.teacher.decay) if config.teacher.kind == "ema" else frozen,
        learning_rate=schedule,
    )


def make_backbone(config: ConfigDict) -> nn.Module:
    """A backbone takes those keys of `config.model` that it has fields for."""
    name = config.model.backbone
    fields = argument_names(BACKBONES[name])
    for key, value in config.model.items():
        is_meant_for_it = f"model.{key}" not in KEYS or (key == "widths" and value)
        if is_meant_for_it and key not in fields:
            raise InputError(f"config.model.{key} is set, but the backbone {name} has no {key}.")
    if name in BACKBONES.shipped and "widths" in fields and len(config.model.widths) != 4:
        raise InputError(f"config.model.widths must be 4 values, not {config.model.widths}.")
    try:
        return BACKBONES[name](**{key: config.model[key] for key in fields if key in config.model})
    except TypeError as error:
        raise InputError(f"config.model lacks an argument of {name}: {error}.") from error


def make_terms(config: ConfigDict) -> dict[str, Term]:
    """The terms whose weight in `config.loss` is not 0."""
    return {name: TERMS[name](config) for name, weight in config.loss.items() if weight}


def _weighted_terms(config: ConfigDict, steps_per_epoch: int) -> dict[str, tuple[Weight, Term]]:
    # Every network has a classifier, which a teacher's logits can train without the class loss.
    terms = {"class": TERMS["class"](config)} | make_terms(config)
    weights = dict(config.loss)
    if config.teacher.ramp:
        both = config.loss["class"] + config.loss.kl_class

        def share(step: Array) -> Array:
            return (step // steps_per_epoch + 1) / config.epochs

        weights["class"] = lambda step: both * (1 - share(step))
        weights["kl_class"] = lambda step: both * share(step)
    return {name: (weights[name], terms[name]) for name in sorted(terms)}
