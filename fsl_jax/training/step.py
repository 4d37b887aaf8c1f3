"""The one train step of every method."""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

from fsl_jax import devices
from fsl_jax.data.loader import Batch
from fsl_jax.methods.bank import update_bank
from fsl_jax.methods.terms import TERMS, Context
from fsl_jax.models.network import Outputs
from fsl_jax.training.recipe import Recipe
from fsl_jax.training.state import TrainState, random_key

Metrics = dict[str, Array]
DIVERGED_AT = "diverged_at"  # A call adds the first step whose loss is not finite, or else 0.


def make_step(recipe: Recipe) -> jax.stages.Wrapped:
    """Returns `step(state, batch) -> (state, metrics)`, jitted; it consumes the state it is given.

    The batch is divided among the devices, but the step is written for the whole of it. BatchNorm
    and the bank are therefore global, and results do not depend on the number of devices.
    """
    config, teacher = recipe.config, recipe.teacher

    def step(state: TrainState, batch: Batch) -> tuple[TrainState, Metrics]:
        number = state.step + 1
        view_key, dropout_key, mix_key, teacher_key = jax.random.split(
            random_key(recipe.seed, number), 4
        )
        pixels, transforms = recipe.views(view_key, batch.images, recipe.augment)
        pixels, mix = recipe.cutmix(mix_key, pixels) if recipe.cutmix else (pixels, None)
        views = recipe.preprocessing.normalise(pixels)
        targets: Outputs = {}
        if teacher:
            targets, after_pass = teacher.teach(state.teacher, pixels, key=teacher_key, step=number)
        weights = recipe.loss_weights(state.step)

        def objective(params: Any) -> tuple[Array, Any]:
            outputs, batch_stats = recipe.network.training_pass(
                state.variables | {"params": params}, views, key=dropout_key, step=number
            )
            context = Context(outputs, targets, batch, recipe.views, transforms, mix, state.bank)
            terms = {name: TERMS[name](context, config).mean() for name in weights}
            loss = jnp.asarray(sum(weights[name] * term for name, term in terms.items()))
            return loss, ({"loss": loss, **terms}, outputs, batch_stats)

        grads, (metrics, outputs, batch_stats) = jax.grad(objective, has_aux=True)(state.params)
        metrics["learning_rate"] = recipe.schedule(state.step)
        updates, opt_state = recipe.optimizer.update(grads, state.opt_state, state.params)
        params = optax.apply_updates(state.params, updates)
        state = state.replace(
            step=number, params=params, batch_stats=batch_stats, opt_state=opt_state
        )
        if state.bank is not None:
            reference, momentum = outputs["invariant"][:, 0], config.invariance.momentum
            bank = update_bank(state.bank, batch.rows, reference, momentum=momentum)
            state = state.replace(bank=bank)
        if teacher:
            state = state.replace(teacher=teacher.follow(after_pass, state.variables))
        return state, metrics

    split, whole = devices.batch_sharding(), devices.replicated()
    batch = Batch(images=split, labels=split, rows=split, negatives=whole)
    return jax.jit(step, in_shardings=(whole, batch), out_shardings=whole, donate_argnums=0)
