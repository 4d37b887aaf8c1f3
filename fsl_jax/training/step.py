"""The one train step of every method."""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

from fsl_jax import devices
from fsl_jax.data.loader import Batch
from fsl_jax.objectives.bank import update_bank
from fsl_jax.objectives.terms import TERMS, Context
from fsl_jax.training.recipe import Recipe
from fsl_jax.training.state import TrainState, random_key

Metrics = dict[str, Array]


def make_step(recipe: Recipe) -> jax.stages.Wrapped:
    """Returns `step(state, batch) -> (state, metrics)`, jitted; it consumes the state it is given.

    The batch is divided among the devices, but the step is written for the whole of it. BatchNorm
    and the bank are therefore global, and results do not depend on the number of devices.
    """
    config = recipe.config
    weights = {name: weight for name, weight in config.loss.items() if weight}

    def step(state: TrainState, batch: Batch) -> tuple[TrainState, Metrics]:
        view_key, dropout_key = jax.random.split(random_key(config.seed, state.step + 1))
        pixels, transforms = recipe.views(view_key, batch.images, recipe.augment)
        views = recipe.preprocessing.normalise(pixels)

        def objective(params: Any) -> tuple[Array, Any]:
            outputs, changed = recipe.network.apply(
                {"params": params, "batch_stats": state.batch_stats},
                views,
                train=True,
                step=state.step + 1,
                rngs={"dropout": dropout_key},
                mutable="batch_stats",
            )
            context = Context(outputs, batch, transforms, state.bank)
            terms = {name: TERMS[name](context, config).mean() for name in weights}
            loss = jnp.asarray(sum(weights[name] * term for name, term in terms.items()))
            return loss, ({"loss": loss, **terms}, outputs, changed["batch_stats"])

        grads, (metrics, outputs, batch_stats) = jax.grad(objective, has_aux=True)(state.params)
        updates, opt_state = recipe.optimizer.update(grads, state.opt_state, state.params)
        bank = state.bank
        if bank is not None:
            reference = outputs["invariant"][:, 0]
            bank = update_bank(bank, batch.rows, reference, momentum=config.invariance.momentum)
        metrics["learning_rate"] = recipe.schedule(state.step)
        return state.replace(
            step=state.step + 1,
            params=optax.apply_updates(state.params, updates),
            batch_stats=batch_stats,
            opt_state=opt_state,
            bank=bank,
        ), metrics

    split, whole = devices.split(), devices.replicated()
    batch = Batch(images=split, labels=split, rows=split, negatives=whole)
    return jax.jit(step, in_shardings=(whole, batch), out_shardings=whole, donate_argnums=0)
