"""Which images make each step's batch. That depends only on the seed and the step."""

import dataclasses
import functools
from typing import Protocol

import numpy as np

from fsl_jax.data.split import Split
from fsl_jax.errors import InputError


class Sampler(Protocol):
    @property
    def batch_size(self) -> int: ...

    def __call__(self, split: Split, seed: int, step: int) -> np.ndarray:
        """[batch_size] distinct rows of the split, for the batch after so many steps."""


@dataclasses.dataclass(frozen=True)
class ShuffledBatches:
    """Goes through the images in a new order each epoch, and drops the last partial batch."""

    batch_size: int

    def __call__(self, split: Split, seed: int, step: int) -> np.ndarray:
        count, size = len(split.images), self.batch_size
        epoch, place = divmod(step, count // size)
        return _shuffled(count, seed, epoch)[place * size : (place + 1) * size]


@functools.lru_cache(maxsize=2)
def _shuffled(count: int, seed: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([seed, 0, epoch]).permutation(count)


@dataclasses.dataclass(frozen=True)
class Episodes:
    """A batch is one episode, laid out as [ways, shots + queries]: a class's support is first."""

    ways: int
    shots: int
    queries: int

    @property
    def batch_size(self) -> int:
        return self.ways * (self.shots + self.queries)

    def __call__(self, split: Split, seed: int, step: int) -> np.ndarray:
        each = self.shots + self.queries
        if self.ways > len(split.classes) or each > split.counts.min():
            raise InputError(
                f"a training episode needs {self.ways} classes of {each} images, but there are "
                f"{len(split.classes)} classes and the smallest has {split.counts.min()}."
            )
        rng = np.random.default_rng([seed, 2, step])
        classes = rng.choice(len(split.classes), self.ways, replace=False)
        places = [rng.choice(count, each, replace=False) for count in split.counts[classes]]
        return (split.starts[classes, None] + places).ravel()
