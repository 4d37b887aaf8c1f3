"""The one train step of every method."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from fsl_jax import devices
from fsl_jax.data.loader import Batch
from fsl_jax.errors import InputError
from fsl_jax.methods.method import Context, Method, Metrics
from fsl_jax.models.network import Outputs
from fsl_jax.training.recipe import Recipe
from fsl_jax.training.state import TrainState, random_key


def make_step(recipe: Recipe) -> jax.stages.Wrapped:
    """Returns `step(state, batch) -> (state, metrics)`, jitted. It consumes the state it is given.

    The batch is divided among the devices, but the step is written for the whole of it. Batch
    statistics and the terms' states are therefore global, and results do not depend on the number
    of devices.
    """
    method, teacher = recipe.method, recipe.method.teacher

    def step(state: TrainState, batch: Batch) -> tuple[TrainState, Metrics]:
        number = state.step + 1
        keys = jax.random.split(random_key(recipe.seed, number), 5)
        view_key, dropout_key, mix_key, teacher_key, term_key = keys
        pixels, transforms = method.views(view_key, batch.images, method.augment)
        pixels, mix = method.cutmix(mix_key, pixels) if method.cutmix else (pixels, None)
        images = recipe.preprocessing.normalise(pixels)
        forward = functools.partial(recipe.network.training_pass, images=images, step=number)
        targets: Outputs = {}
        if teacher:
            teacher_pass = functools.partial(forward, key=teacher_key)
            targets, taught = lax.stop_gradient(teacher.teach(state.teacher, pixels, teacher_pass))

        def objective(params: Any) -> tuple[Array, Any]:
            outputs, collections = forward(state.variables | {"params": params}, key=dropout_key)
            context = Context(
                outputs, targets, batch, method.views, transforms, mix, term_key, state.step
            )
            metrics, terms = _evaluate_terms(method, context, state.terms)
            return metrics["loss"], (metrics, terms, collections)

        grads, (metrics, terms, collections) = jax.grad(objective, has_aux=True)(state.params)
        if method.learning_rate:
            metrics["learning_rate"] = method.learning_rate(state.step)
        updates, opt_state = method.optimizer.update(grads, state.opt_state, state.params)
        params = optax.apply_updates(state.params, updates)
        state = TrainState(number, params, collections, opt_state, terms, teacher=None)
        if teacher:
            state = state.replace(teacher=teacher.follow(taught, state.variables))
        return state, metrics

    whole = devices.replicated()
    shardings = whole, batch_shardings(axis=0)
    return jax.jit(step, in_shardings=shardings, out_shardings=whole, donate_argnums=0)


def batch_shardings(axis: int) -> Batch:
    """Each device gets its share of the images, along `axis`, and all of the negatives."""
    share = devices.batch_sharding(axis)
    return Batch(images=share, labels=share, rows=share, negatives=devices.replicated())


def _evaluate_terms(
    method: Method, context: Context, states: dict[str, Any]
) -> tuple[Metrics, dict[str, Any]]:
    """The weighted sum as `loss`, with each term's own metrics, and the terms' next states."""
    metrics, next_states, weighted = {}, {}, []
    for number, (name, (weight, term)) in enumerate(method.active_terms.items()):
        key = jax.random.fold_in(context.key, number)
        batch = context.batch._replace(negatives=context.batch.negatives[: term.negatives])
        losses, state, extra = term(context._replace(key=key, batch=batch), states.get(name))
        if name in states:
            next_states[name] = state
        elif state is not None:
            raise InputError(f"the term '{name}' returns a state, but its `init` gives none.")
        metrics[name] = jnp.mean(losses)
        metrics |= {f"{name}_{label}": jnp.mean(value) for label, value in extra.items()}
        weighted.append((weight(context.step) if callable(weight) else weight) * metrics[name])
    return metrics | {"loss": jnp.asarray(sum(weighted))}, next_states
