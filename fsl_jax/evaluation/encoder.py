"""Makes one function from images to features out of models, their views and their centring."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from fsl_jax import files
from fsl_jax.data.augment import Augment
from fsl_jax.data.split import Images, Split
from fsl_jax.errors import InputError
from fsl_jax.evaluation.features import Copies, plain_features
from fsl_jax.evaluation.means import unit_rows
from fsl_jax.models.heads import Head
from fsl_jax.models.model import Model
from fsl_jax.models.origin import USUAL_SPREAD
from fsl_jax.training.saved import load_model

Models = Model | files.PathLike | Sequence[Model | files.PathLike]
MAX_VIEWS = 100


def load_models(models: Models) -> tuple[Model, ...]:
    """Loads one model or several. Each may be a name or a path, or be loaded already."""
    listed = models if isinstance(models, Sequence) and not isinstance(models, str) else [models]
    if not listed:
        raise InputError("give at least one model.")
    return tuple(each if isinstance(each, Model) else load_model(each) for each in listed)


def support_augment(model: Model, side: int) -> Augment:
    """The model's augmentation of support images, with its padding scaled to images of `side`."""
    augment = Augment(**model.origin["support"]["augment"])
    padding = round(augment.padding * side / model.preprocessing.image_size)
    return dataclasses.replace(augment, padding=padding)


@dataclasses.dataclass(frozen=True)
class Encoder:
    """Embeds images with models. The features of several are scaled to their `lengths` and joined.

    Attributes:
        centre: subtract the base classes' mean. If a model has none, the solver uses the support's.
        views: average over the image, its mirror image, and shifted copies of both.
        photos: whether the images are a user's whole frames, and not a benchmark's crops. The
            mirror images are then zoomed, for a model whose `origin` asks for that.
    """

    models: tuple[Model, ...]
    centre: bool = False
    views: int = 1
    photos: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.views, int) or not 1 <= self.views <= MAX_VIEWS:
            raise InputError(f"views must be from 1 to {MAX_VIEWS}, not {self.views!r}.")

    @property
    def width(self) -> int:
        return sum(model.feature_width for model in self.models)

    @property
    def columns(self) -> list[slice]:
        """Where each model's features lie among all."""
        ends = itertools.accumulate((model.feature_width for model in self.models), initial=0)
        return list(itertools.starmap(slice, itertools.pairwise(ends)))

    @property
    def lengths(self) -> list[float]:
        """Each model's length in an ensemble. One whose features lie close together gets more."""
        spreads = (model.origin.get("spread", USUAL_SPREAD) for model in self.models)
        return [math.sqrt(USUAL_SPREAD / spread) for spread in spreads]

    @property
    def needs_support_mean(self) -> bool:
        return self.centre and any(model.base_mean is None for model in self.models)

    @functools.cached_property
    def keys(self) -> list[tuple[Any, ...]]:
        """For each model, all that its `part` depends on, apart from the image."""
        return [
            (
                model.fingerprint(),
                self.views > 1 and (self.views, self._zoom(model), model.origin["support"]),
            )
            for model in self.models
        ]

    def on_device(self) -> "Encoder":
        return dataclasses.replace(self, models=tuple(each.on_device() for each in self.models))

    def __call__(self, images: Images) -> np.ndarray:
        """The [N, D] features."""
        return self.join([self.part(number, images) for number in range(len(self.models))])

    def part(self, number: int, images: Images) -> np.ndarray:
        """One model's features, averaged over the views."""
        model, rows = self.models[number], np.arange(len(images))
        augments = (
            functools.partial(_view, model, self._zoom(model), n) for n in range(self.views)
        )
        views = (model.features(Copies(images, 1, augment, rows)) for augment in augments)
        if not np.isfinite(features := functools.reduce(np.add, views) / self.views).all():
            raise FloatingPointError("the model's features are not finite, so it cannot be used.")
        return features

    def join(self, parts: Sequence[np.ndarray]) -> np.ndarray:
        """The features that are made of each model's `part`."""
        if self.centre and not self.needs_support_mean:
            parts = [x - model.base_mean for x, model in zip(parts, self.models, strict=True)]
        if len(parts) > 1:
            parts = [length * unit_rows(x) for x, length in zip(parts, self.lengths, strict=True)]
        return np.hstack(parts)

    def _zoom(self, model: Model) -> float | None:
        return model.origin.get("zoom") if self.photos else None


def base_logits(model: Model, split: Split) -> np.ndarray:
    """The logits that the model's own classifier gives each image, over its base classes."""
    if "classifier" not in model.network.heads:
        raise InputError("the model has no classifier of its base classes.")
    head, weights = Head(model.network.heads["classifier"]), model.variables["params"]["classifier"]
    logits, _ = head.apply({"params": weights}, plain_features(Encoder((model,)), split))
    return np.asarray(logits)


def _view(model: Model, zoom: float | None, view: int, _: np.ndarray, images: Array) -> Array:
    """View 0 is the image itself, odd views are mirrored, and views from 2 on are shifted."""
    if not view:
        return images
    if zoom and view % 2:
        images = _middle(zoom, images)
    return _shift_and_mirror(support_augment(model, images.shape[1]), view, images)


@functools.partial(jax.jit, static_argnums=0)
def _middle(share: float, images: Array) -> Array:
    """Enlarges the middle `share` of each side to the whole image."""
    margin = round(images.shape[1] * (1 - share) / 2)
    inside = slice(margin, images.shape[1] - margin)
    middle = images[:, inside, inside].astype(jnp.float32)
    return jax.image.resize(middle, images.shape, "cubic").clip(0, 255)


@functools.partial(jax.jit, static_argnums=0)
def _shift_and_mirror(augment: Augment, view: Array, images: Array) -> Array:
    """Treats every image alike, so that its features do not depend on its place in a batch."""
    shifted = jax.vmap(augment.shift, (None, 0))(jax.random.key(view), images)
    if not augment.flip:
        return shifted
    shifted = jnp.where(view > 1, shifted, images)
    return jnp.where(view % 2, shifted[:, :, ::-1], shifted)
