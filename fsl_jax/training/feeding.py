"""Brings the input of each call to the devices, ahead of time. Images stay there if they fit."""

import contextlib
import dataclasses
import signal
from collections.abc import Generator, Iterator, Sequence

import grain
import jax
import numpy as np

from fsl_jax import devices
from fsl_jax.data.images import cores
from fsl_jax.data.loader import Batch, Loader
from fsl_jax.data.split import is_encoded
from fsl_jax.training.multistep import Call
from fsl_jax.training.recipe import Recipe
from fsl_jax.training.state import abstract_state
from fsl_jax.training.step import batch_shardings

_RESIDENT_BYTES = 2**30  # miniImageNet's training images fit, and tieredImageNet's do not.


def calls(
    recipe: Recipe, first: int, periods: Sequence[int]
) -> Generator[tuple[int, Call], None, None]:
    """From step `first` to the end, the step that each call reaches and its input on the devices.

    A call ends at every multiple of the `periods`. Where calls end changes no result.
    """
    loader, images, resident = recipe.loader, recipe.data.images, None
    if loader.pixels == "whole" and images.nbytes <= _RESIDENT_BYTES:
        resident = devices.put(np.asarray(images).reshape(len(images), -1), devices.replicated())
        loader = dataclasses.replace(loader, pixels=None)
    length, shardings = steps_per_call(recipe), batch_shardings(axis=1)
    spans = list(_spans(first, recipe.steps, length, periods))
    steps = [step for span in spans for step in [*span, *[None] * (length - len(span))]]
    workers = recipe.workers if loader.pixels and is_encoded(images) else 0
    stacked = load_batches(loader, steps, workers).batch(length)
    placed = stacked.map(lambda batches: Batch(*map(devices.put, batches, shardings)))
    ahead = iter(grain.experimental.ThreadPrefetchIterDataset(placed, prefetch_buffer_size=2))
    with contextlib.closing(ahead):
        for span, batches in zip(spans, ahead, strict=True):
            count = devices.put(np.array(len(span), np.int32), devices.replicated())
            yield span.stop, Call(count, batches, resident)


def load_batches(
    loader: Loader, steps: Sequence[int | None], workers: int | None
) -> grain.IterDataset[Batch]:
    """The steps' batches in order, with zeros for None. By default, each spare core reads some."""
    blank = jax.tree.map(np.zeros_like, loader(0))
    dataset = grain.MapDataset.range(len(steps))
    dataset = dataset.map(lambda i: blank if (step := steps[i]) is None else loader(step))
    # Grain is far faster with whole batches than with single images, and without its threads.
    plain = dataset.to_iter_dataset(grain.ReadOptions(num_threads=0, prefetch_buffer_size=0))
    workers = min(cores() - 1, 32) if workers is None else workers
    options = grain.MultiprocessingOptions(workers, per_worker_buffer_size=2)
    return plain.mp_prefetch(options, _ignore_ctrl_c) if workers else plain


def steps_per_call(recipe: Recipe) -> int:
    """Unless the recipe says, fewer the heavier a step is: a call cannot be watched or stopped."""
    parameters = sum(leaf.size for leaf in jax.tree.leaves(abstract_state(recipe).params))
    pixels = recipe.images_per_step * recipe.preprocessing.image_size**2
    # The work is in parameters × pixels. IER at 32 px gets 5 steps on a CPU, and 25 elsewhere.
    work, most = (8e13, 10) if jax.default_backend() == "cpu" else (3.8e14, 50)
    return recipe.steps_per_call or int(np.clip(work / (parameters * pixels), 1, most))


def _spans(first: int, last: int, most: int, periods: Sequence[int]) -> Iterator[range]:
    while first < last:
        end = min(last, first + most, *(first - first % period + period for period in periods))
        yield range(first, end)
        first = end


def _ignore_ctrl_c(*_: int) -> None:
    """Ctrl-C reaches the workers too, but it is for the trainer to deal with."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
