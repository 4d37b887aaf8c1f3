"""The training loop, which also logs, validates and saves."""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from fsl_jax import hosts
from fsl_jax.errors import log
from fsl_jax.training import interrupts
from fsl_jax.training.checkpoints import Saver, restore_or_start
from fsl_jax.training.feeding import calls
from fsl_jax.training.logs import open_log
from fsl_jax.training.multistep import Call, compile_call
from fsl_jax.training.progress import Progress
from fsl_jax.training.recipe import Recipe
from fsl_jax.training.state import TrainState


class Validation(NamedTuple):
    """The figures that `score` returns are logged every so many steps."""

    every: int
    score: Callable[[TrainState], dict[str, float]]


def run_steps(
    recipe: Recipe, workdir: Path, validation: Validation | None = None, title: str = "train"
) -> TrainState:
    """Trains from the workdir's newest checkpoint, or from scratch, and returns the last state."""
    last = recipe.steps
    state = restore_or_start(workdir, recipe)
    step = first = int(state.step)
    with contextlib.ExitStack() as stack:
        with hosts.sync_errors():
            metrics_log = stack.enter_context(open_log(workdir, first))
        if first == last:
            return state

        validate_every = validation.every if validation else last
        periods = recipe.log_every, recipe.checkpoint_every, validate_every
        loader = calls(recipe, first, periods)
        first_call = next(stack.enter_context(contextlib.closing(loader)))
        # Compiling comes before the progress bar, so that no speed or time left includes it.
        call = compile_call(recipe, state, first_call[1])
        stop = stack.enter_context(interrupts.deferred())
        stack.callback((saver := Saver(workdir)).wait)
        progress = Progress(title, first, last, recipe.images_per_step)
        stack.enter_context(progress.bar)

        def save() -> None:
            progress.drain()
            # The log goes first, so that a resumed run finds every line up to its checkpoint.
            metrics_log.flush()
            saver.save(state)

        all_calls = progress.timed(itertools.chain([first_call], loader))
        for step, inputs in _until_stopped(stop, all_calls):
            state, metrics = call(state, inputs)
            progress.add(step, metrics)
            validates = _is_due(step, validate_every, last)
            if validates or _is_due(step, recipe.log_every, last):
                line = progress.wait()
                if validation and validates:
                    line |= validation.score(state)
                metrics_log.write(step, line)
                progress.show(line)
                progress.restart()
            if _is_due(step, recipe.checkpoint_every, last):
                save()
        if step > first and not _is_due(step, recipe.checkpoint_every, last):
            save()  # A signal has stopped the run between two checkpoints.
        with hosts.sync_errors():
            saver.wait()
        if stop.agreed() and hosts.is_lead():
            progress.bar.close()
            log.info(f"Saved step {step}. The same command goes on from there.")
    return state


def _until_stopped(
    stop: interrupts.Interrupts, loader: Iterator[tuple[int, Call]]
) -> Iterator[tuple[int, Call]]:
    while True:
        try:
            item = next(loader, None)
        except Exception:
            if not stop.signal:  # A signal ends the loader's workers too, which is no error.
                raise
            item = None
        if stop.agreed() or item is None:
            return
        yield item


def _is_due(step: int, every: int, last: int) -> bool:
    return step % every == 0 or step == last
