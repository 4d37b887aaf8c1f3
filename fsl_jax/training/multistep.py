"""Many train steps in one call to the device, on images that stay there if they fit.

A step of RFS takes an accelerator about as long as it takes Python to launch one. A CPU maps a
call's temporary arrays afresh, and for a single step those page faults are a quarter of the time.
"""

import collections
import contextlib
import dataclasses
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fsl_jax import devices, hosts
from fsl_jax.data.loader import Batch, Pixels, batches, stream
from fsl_jax.data.split import Split, is_encoded
from fsl_jax.errors import log
from fsl_jax.training.recipe import Recipe
from fsl_jax.training.state import TrainState, abstract_state
from fsl_jax.training.step import DIVERGED_AT, Metrics, make_step

_RESIDENT_BYTES = 2**30  # miniImageNet's training images fit, and tieredImageNet's do not.


class Call(NamedTuple):
    """The input of several steps."""

    count: Any  # How many steps. Not static, so calls of any length share one program.
    batches: Batch  # Stacked, and padded to the longest call. Without images if they are resident.
    resident: Any  # Every training image as a row, which no layout pads; or None.


Calls = Generator[tuple[int, Call], None, None]


def make_call(recipe: Recipe) -> jax.stages.Wrapped:
    """Returns `call(state, Call) -> (state, the last step's metrics)`; it consumes the state."""
    step, size = make_step(recipe), recipe.preprocessing.image_size

    def call(state: TrainState, inputs: Call) -> tuple[TrainState, Metrics]:
        def advance(i: Array, carry: tuple[TrainState, Any]) -> tuple[TrainState, Metrics]:
            batch = jax.tree.map(lambda stacked: stacked[i], inputs.batches)
            if inputs.resident is not None:
                images = inputs.resident[batch.rows].reshape(-1, size, size, 3)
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
    return jax.jit(call, in_shardings=(whole, _placement()), out_shardings=whole, donate_argnums=0)


def compile_call(recipe: Recipe, state: TrainState, inputs: Call) -> jax.stages.Compiled:
    """Unless `config.remat` says, activations are recomputed only if they would not fit."""
    limit = devices.memory()
    if recipe.config.remat is not None or limit is None:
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
    lean = dataclasses.replace(recipe, network=recipe.network.clone(remat=True))
    return make_call(lean).lower(state, inputs).compile()


def memory_needed(call: jax.stages.Compiled) -> int:
    """The bytes on each device, by the compiler's own account."""
    sizes: Any = call.memory_analysis()
    fresh = sizes.output_size_in_bytes - sizes.alias_size_in_bytes
    return sizes.argument_size_in_bytes + sizes.temp_size_in_bytes + fresh


def steps_per_call(recipe: Recipe) -> int:
    """Unless the config says, fewer the heavier a step is: a call cannot be watched or stopped."""
    parameters = sum(leaf.size for leaf in jax.tree.leaves(abstract_state(recipe).params))
    pixels = recipe.images_per_step * recipe.preprocessing.image_size**2
    # In parameters × pixels. IER at 32 px gets 5 steps on a CPU, and 25 elsewhere.
    work, most = (8e13, 10) if jax.default_backend() == "cpu" else (3.8e14, 50)
    return recipe.config.steps_per_call or int(np.clip(work / (parameters * pixels), 1, most))


def calls(recipe: Recipe, split: Split, first: int, periods: Sequence[int]) -> Calls:
    """From step `first` to the end, the step that each call reaches and its input on the devices.

    A call ends at every multiple of the `periods`. Where calls end changes no result.
    """
    config, most, resident = recipe.config, steps_per_call(recipe), None
    images: Pixels = "crops" if config.data.resized_crop else "whole"
    if images == "whole" and split.images.nbytes <= _RESIDENT_BYTES:
        rows = np.asarray(split.images).reshape(len(split.images), -1)
        images, resident = None, devices.put(rows, devices.replicated())
        del rows
    dataset = batches(
        split,
        batch_size=config.batch_size,
        negatives=config.invariance.negatives if recipe.bank_rows else 0,
        steps=recipe.last_step,
        seed=recipe.seed,
        images=images,
        part=hosts.own_part(config.batch_size),
    )
    workers = config.data.workers if images and is_encoded(split.images) else 0
    placement = _placement()
    with contextlib.closing(stream(dataset[first:], workers)) as loader:
        for steps in _spans(first, recipe.last_step, most, periods):
            drawn = [next(loader) for _ in steps]
            drawn += drawn[:1] * (most - len(drawn))
            stacked = jax.tree.map(lambda *each: np.stack(each), *drawn)
            count = devices.put(np.array(len(steps), np.int32), placement.count)
            placed = Batch(*map(devices.put, stacked, placement.batches))
            yield steps.stop, Call(count, placed, resident)


def prefetched(source: Calls) -> Calls:
    """Loads the next two calls in a thread, while the device works."""
    with contextlib.closing(source), ThreadPoolExecutor(1) as thread:
        ahead = collections.deque(thread.submit(next, source, None) for _ in range(2))
        while item := ahead.popleft().result():
            ahead.append(thread.submit(next, source, None))
            yield item


def _spans(first: int, last: int, most: int, periods: Sequence[int]) -> Iterator[range]:
    while first < last:
        end = min(last, first + most, *(first - first % period + period for period in periods))
        yield range(first, end)
        first = end


def _placement() -> Call:
    split, whole = devices.batch_sharding(axis=1), devices.replicated()
    return Call(whole, Batch(images=split, labels=split, rows=split, negatives=whole), whole)
