"""The learning rate's schedules, which `config.optimizer.schedule` can name."""

from collections.abc import Callable

import jax.numpy as jnp
import optax
from ml_collections import ConfigDict

from fsl_jax.plugins import Registry


def _steps(config: ConfigDict, steps_per_epoch: int) -> optax.Schedule:
    settings = config.optimizer
    falls = {epoch * steps_per_epoch: settings.decay_factor for epoch in settings.decay_epochs}
    return optax.piecewise_constant_schedule(settings.learning_rate, falls)


def _cosine(config: ConfigDict, steps_per_epoch: int) -> optax.Schedule:
    settings, steps = config.optimizer, config.epochs * steps_per_epoch
    return optax.cosine_decay_schedule(settings.learning_rate, steps, alpha=settings.cosine_floor)


def _linear(config: ConfigDict, steps_per_epoch: int) -> optax.Schedule:
    settings, steps = config.optimizer, config.epochs * steps_per_epoch
    falling = max(round(settings.decay_share * steps), 1)
    return optax.linear_schedule(settings.learning_rate, 0, falling, steps - falling)


# Each is given the config and the steps of an epoch.
SCHEDULES = Registry[Callable[[ConfigDict, int], optax.Schedule]](
    "schedule", {"steps": _steps, "cosine": _cosine, "linear": _linear}
)


def learning_rate(config: ConfigDict, steps_per_epoch: int) -> optax.Schedule:
    """The rate after so many steps: the named schedule, times a factor that rises in warm-up."""
    schedule = SCHEDULES[config.optimizer.schedule](config, steps_per_epoch)
    warmup = round(config.optimizer.warmup_share * config.epochs * steps_per_epoch)
    if not warmup:
        return schedule
    return lambda step: schedule(step) * jnp.minimum((step + 1) / warmup, 1)
