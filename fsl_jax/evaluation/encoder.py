"""From pixels to what a classifier sees: one model or several, averaged over views, and centred."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from fsl_jax import files
from fsl_jax.data.augment import Augment
from fsl_jax.errors import InputError
from fsl_jax.models.model import Model
from fsl_jax.training.saved import load_model

Models = Model | files.PathLike | Sequence[Model | files.PathLike]
MAX_VIEWS = 100


def load_models(models: Models) -> tuple[Model, ...]:
    """One model or several, each given as itself or by its name."""
    listed = models if isinstance(models, Sequence) and not isinstance(models, str) else [models]
    if not listed:
        raise InputError("give at least one model.")
    return tuple(each if isinstance(each, Model) else load_model(each) for each in listed)


def support_augment(model: Model, side: int) -> Augment:
    """The model's own augmentation of support images, for images of another `side` too."""
    augment = Augment(**model.origin["support"]["augment"])
    padding = round(augment.padding * side / model.preprocessing.image_size)
    return dataclasses.replace(augment, padding=padding)


@dataclasses.dataclass(frozen=True)
class Encoder:
    """An ensemble's features are its models', each of unit length, end to end.

    Attributes:
        centre: subtract the base classes' mean, or else leave that to the solver.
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
    def needs_support_mean(self) -> bool:
        return self.centre and any(model.base_mean is None for model in self.models)

    def __call__(self, batches: Callable[[Model], Iterable[ArrayLike]]) -> np.ndarray:
        """The features of the images that `batches` gives a model, as `batch_rows` cuts them."""
        parts = []
        for model in self.models:
            zoom = model.origin.get("zoom") if self.photos else None
            views = (
                map(functools.partial(_view, model, zoom, n), batches(model))
                for n in range(self.views)
            )
            features = functools.reduce(np.add, map(model.embed_batches, views)) / self.views
            if self.centre and not self.needs_support_mean:
                features -= model.base_mean
            if len(self.models) > 1:
                features /= np.linalg.norm(features, axis=1, keepdims=True).clip(min=1e-12)
            parts.append(features)
        if not np.isfinite(features := np.hstack(parts)).all():
            raise FloatingPointError("the model's features are not finite, so it cannot be used.")
        return features


def _view(model: Model, zoom: float | None, number: int, images: ArrayLike) -> ArrayLike:
    if not number:
        return images
    if zoom and number % 2:
        images = _middle(zoom, images)
    return _shift_and_mirror(support_augment(model, np.shape(images)[1]), number, images)


@functools.partial(jax.jit, static_argnums=0)
def _middle(share: float, images: Array) -> Array:
    """That share of each side, enlarged to the whole."""
    margin = round(images.shape[1] * (1 - share) / 2)
    inside = slice(margin, images.shape[1] - margin)
    middle = images[:, inside, inside].astype(jnp.float32)
    return jax.image.resize(middle, images.shape, "cubic").clip(0, 255)


@functools.partial(jax.jit, static_argnums=0)
def _shift_and_mirror(augment: Augment, number: Array, images: Array) -> Array:
    """The same for every image, so that an image's features do not depend on its place."""
    shifted = jax.vmap(augment.shift, (None, 0))(jax.random.key(number), images)
    if not augment.flip:
        return shifted
    shifted = jnp.where(number > 1, shifted, images)
    return jnp.where(number % 2, shifted[:, :, ::-1], shifted)
