"""What changes with the step: the learning rate, and the weights of the loss terms."""

from collections.abc import Callable

import jax.numpy as jnp
import optax
from jax import Array
from ml_collections import ConfigDict

LossWeights = Callable[[Array], dict[str, Array | float]]  # From the steps done.


def _steps(config: ConfigDict, steps_per_epoch: int) -> optax.Schedule:
    sgd = config.optimizer
    falls = {epoch * steps_per_epoch: sgd.decay_factor for epoch in sgd.decay_epochs}
    return optax.piecewise_constant_schedule(sgd.learning_rate, falls)


def _cosine(config: ConfigDict, steps_per_epoch: int) -> optax.Schedule:
    sgd, steps = config.optimizer, config.epochs * steps_per_epoch
    return optax.cosine_decay_schedule(sgd.learning_rate, steps, alpha=sgd.cosine_floor)


def _linear(config: ConfigDict, steps_per_epoch: int) -> optax.Schedule:
    settings, steps = config.optimizer, config.epochs * steps_per_epoch
    falling = max(round(settings.decay_share * steps), 1)
    return optax.linear_schedule(settings.learning_rate, 0, falling, steps - falling)


SCHEDULES = {"steps": _steps, "cosine": _cosine, "linear": _linear}


def learning_rate(config: ConfigDict, steps_per_epoch: int) -> optax.Schedule:
    """The rate after so many steps: the named schedule, times a factor that rises in warm-up."""
    schedule = SCHEDULES[config.optimizer.schedule](config, steps_per_epoch)
    warmup = round(config.optimizer.warmup_share * config.epochs * steps_per_epoch)
    if not warmup:
        return schedule
    return lambda step: schedule(step) * jnp.minimum((step + 1) / warmup, 1)


def loss_weights(config: ConfigDict, steps_per_epoch: int) -> LossWeights:
    """The weights of the terms that are on. `teacher.ramp` moves `class`'s to `kl_class`."""
    fixed = {name: weight for name, weight in config.loss.items() if weight}

    def weights(step: Array) -> dict[str, Array | float]:
        if not config.teacher.ramp:
            return fixed
        both = config.loss["class"] + config.loss.kl_class
        share = (step // steps_per_epoch + 1) / config.epochs
        return fixed | {"class": both * (1 - share), "kl_class": both * share}

    return weights
