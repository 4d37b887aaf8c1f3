"""Training batches, each a function of (seed, step), so that resuming needs only the step."""

import dataclasses
import functools
from typing import Any, Literal, NamedTuple

import numpy as np

from fsl_jax.data.samplers import Sampler
from fsl_jax.data.split import Split, read


class Batch(NamedTuple):
    """NumPy arrays on the host, and JAX arrays in the step."""

    images: Any  # [B, H, W, 3] uint8, or None where the device holds all images.
    labels: Any  # [B] classes.
    rows: Any  # [B] places in the split.
    negatives: Any  # [N] rows outside the batch, for the whole batch to be contrasted with.


@dataclasses.dataclass(frozen=True, repr=False)
class Loader:
    """Reads the batch that follows so many steps.

    Attributes:
        negatives: how many distinct ones to draw. A small split gives all that it has.
        pixels: whole images, random crops of the originals, or none.
        part: this host's part of each batch. Every host gets all of the negatives.
    """

    split: Split
    sampler: Sampler
    seed: int
    negatives: int = 0
    pixels: Literal["whole", "crops"] | None = "whole"
    part: slice = dataclasses.field(default_factory=lambda: slice(None))

    def __call__(self, step: int) -> Batch:
        rows = np.asarray(self.sampler(self.split, self.seed, step), np.int32)
        count, size = len(self._labels), len(rows)
        wanted = min(self.negatives, count - size)
        # Here a draw takes time in proportion to its size. The device would sort all rows for it.
        rng = np.random.default_rng([self.seed, 1, step])
        drawn = rng.choice(count, wanted + size, replace=False).astype(np.int32)
        negatives = drawn[~np.isin(drawn, rows)][:wanted]
        rows = rows[self.part]
        crops = rng.integers(2**63, size=size)[self.part] if self.pixels == "crops" else None
        images = read(self.split.images, rows, crops) if self.pixels else None
        return Batch(images, self._labels[rows], rows, negatives)

    @functools.cached_property
    def _labels(self) -> np.ndarray:
        return self.split.labels
