"""Many train steps in one call to the device.

A step of RFS takes an accelerator about as long as it takes Python to launch one. A CPU maps a
call's temporary arrays afresh, and for a single step those page faults are a quarter of the time.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fsl_jax import devices, hosts
from fsl_jax.data.loader import Batch
from fsl_jax.errors import log
from fsl_jax.methods.method import Metrics
from fsl_jax.training.recipe import Recipe
from fsl_jax.training.state import TrainState
from fsl_jax.training.step import batch_shardings, make_step

DIVERGED_AT = "diverged_at"  # This metric is the first step whose loss is not finite, or else 0.


class Call(NamedTuple):
    """The input of several steps."""

    count: Any  # How many steps. It is not static, so calls of any length share one program.
    batches: Batch  # Stacked, and padded to the longest call. They have no images if `resident`.
    resident: Any  # All training images, each as one row so that no layout pads it; or None.


def make_call(recipe: Recipe) -> jax.stages.Wrapped:
    """Returns `call(state, Call) -> (state, the last step's metrics)`. It consumes the state."""
    step, side = make_step(recipe), recipe.data.images.shape[1]

    def call(state: TrainState, inputs: Call) -> tuple[TrainState, Metrics]:
        def advance(i: Array, carry: tuple[TrainState, Any]) -> tuple[TrainState, Metrics]:
            batch = jax.tree.map(lambda stacked: stacked[i], inputs.batches)
            if inputs.resident is not None:
                images = inputs.resident[batch.rows].reshape(-1, side, side, 3)
                batch = batch._replace(images=images)
            state, metrics = step(carry[0], batch)
            bad, before = ~jnp.isfinite(metrics["loss"]), carry[1][DIVERGED_AT]
            return state, metrics | {
                DIVERGED_AT: jnp.where(bad & (before == 0), state.step, before)
            }

        _, metrics = jax.eval_shape(advance, inputs.count, (state, {DIVERGED_AT: state.step}))
        return lax.fori_loop(
            0, inputs.count, advance, (state, jax.tree.map(jnp.zeros_like, metrics))
        )

    whole = devices.replicated()
    shardings = whole, Call(whole, batch_shardings(axis=1), whole)
    return jax.jit(call, in_shardings=shardings, out_shardings=whole, donate_argnums=0)


def compile_call(recipe: Recipe, state: TrainState, inputs: Call) -> jax.stages.Compiled:
    """Unless `recipe.remat` says, activations are recomputed only if they would not fit."""
    limit = devices.memory()
    if recipe.remat is not None or limit is None or not recipe.can_remat:
        return make_call(recipe).lower(state, inputs).compile()
    try:
        call = make_call(recipe).lower(state, inputs).compile()
        fits = memory_needed(call) < 0.9 * limit  # The next calls' inputs need room too.
    except jax.errors.JaxRuntimeError as error:  # A TPU's compiler refuses what does not fit.
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise
        fits = False
    if hosts.gather(np.array(fits)).all():
        return call
    log.info("The activations do not fit the device, so they are recomputed.")
    return compile_call(dataclasses.replace(recipe, remat=True), state, inputs)


def memory_needed(call: jax.stages.Compiled) -> int:
    """The bytes on each device, by the compiler's own account."""
    sizes: Any = call.memory_analysis()
    fresh = sizes.output_size_in_bytes - sizes.alias_size_in_bytes
    return sizes.argument_size_in_bytes + sizes.temp_size_in_bytes + fresh
