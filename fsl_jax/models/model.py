"""A trained network, ready to embed images."""

import dataclasses
import functools
import hashlib
from typing import Any

import flax.errors
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from PIL import Image

from fsl_jax import devices
from fsl_jax.data.images import centre_crop, squash
from fsl_jax.data.split import Images, LazyImages
from fsl_jax.errors import InputError, brief
from fsl_jax.models.backbones import BACKBONES, describe_backbone
from fsl_jax.models.backbones.vit import VisionTransformer
from fsl_jax.models.batching import CPU_BATCH, LARGE_SIDE, embed_in_batches, embed_in_pairs
from fsl_jax.models.network import Network, Variables
from fsl_jax.models.origin import Origin
from fsl_jax.models.text import TextEncoder


@dataclasses.dataclass(frozen=True)
class Preprocessing:
    """The network's input: RGB squares of `image_size`, with statistics on the 0–1 scale.

    The whole of a photo is squashed to that square. A classifier that version 0.2 saved with one of
    timm's models has a `shorter_side`: its support was scaled to that and cropped, and so are its
    queries.
    """

    image_size: int
    mean: tuple[float, ...]
    std: tuple[float, ...]
    shorter_side: int | None = None
    interpolation: str = "lanczos"

    def __post_init__(self) -> None:
        for name in ("mean", "std"):  # JSON gives lists, which jit cannot hash.
            object.__setattr__(self, name, tuple(getattr(self, name)))

    def fit(self, photo: Image.Image) -> np.ndarray:
        if self.shorter_side is None:
            return squash(photo, self.image_size)
        return centre_crop(photo, self.image_size, self.shorter_side, self.interpolation)

    def normalise(self, pixels: Array) -> Array:
        """Resizes and standardises [..., H, W, 3] pixels from 0 to 255 for the network."""
        if pixels.shape[-2] != self.image_size:
            shape = *pixels.shape[:-3], self.image_size, self.image_size, 3
            pixels = jax.image.resize(pixels, shape, "cubic").clip(0, 255)
        return (pixels / 255 - jnp.array(self.mean)) / jnp.array(self.std)


@dataclasses.dataclass(frozen=True, eq=False)
class Model:
    """A network with its weights, and all else that inference needs.

    Attributes:
        classes: the base classes, in the order of the classifier's outputs.
        origin: how it was trained, as docs/formats.md describes.
        base_mean: the mean feature of the base classes, if known.
        margin: the gap between logits that calibrates its one-shot probabilities, if known.
        image_hashes: `Split.hashes` of images that it has learnt from, if they are known.
        text: takes N texts to [N, D] features like those of images, if the model reads text.
        hub_name: its name on the Hub with the commit, if it was loaded from there.
    """

    network: Network
    variables: Variables = dataclasses.field(repr=False)
    preprocessing: Preprocessing
    classes: tuple[str, ...]
    origin: Origin
    base_mean: np.ndarray | None = dataclasses.field(default=None, repr=False)
    margin: float | None = None
    image_hashes: np.ndarray | None = dataclasses.field(default=None, repr=False)
    text: TextEncoder | None = dataclasses.field(default=None, repr=False)
    # A changed copy from `dataclasses.replace` is not the Hub's model, and does not inherit this.
    hub_name: str | None = dataclasses.field(default=None, init=False)

    @property
    def seen(self) -> set[str]:
        """The classes that it has learnt from, also through its start or its teacher."""
        return {*self.classes, *self.origin.get("also_seen", ())}

    @property
    def has_classifier(self) -> bool:
        """Whether it has learnt to name its base classes, which an episodic method does not."""
        return "classifier" in self.network.heads and not self.origin.get("untrained_classifier")

    @property
    def is_transformer(self) -> bool:
        return isinstance(self.network.backbone, VisionTransformer)

    @functools.cached_property
    def feature_width(self) -> int:
        if self.is_transformer:  # Tracing it would take a good part of a short command's time.
            return self.network.backbone.width
        outputs, _ = self.network.shapes(self.preprocessing.image_size)
        return outputs["features"].shape[-1]

    def fingerprint(self) -> str:
        """A hash of all that its features depend on."""
        backbone = describe_backbone(self.network.backbone)
        digest = hashlib.sha256(repr((backbone, self.network.dtype, self.preprocessing)).encode())
        if backbone["backbone"] not in BACKBONES.shipped:  # Its code may change under one name.
            image = jax.ShapeDtypeStruct((1, *[self.preprocessing.image_size] * 2, 3), jnp.float32)
            digest.update(
                jax.jit(self.network.apply).lower(self.variables, image).as_text().encode()
            )
        for leaf in jax.tree.leaves(self.variables):
            digest.update(np.ascontiguousarray(leaf).view(np.uint8).data)
        return digest.hexdigest()

    def on_device(self) -> "Model":
        """The same model, whose `features` need not send the weights to the device at each call."""
        # They stay float32. A CPU would widen stacked bfloat16 weights again for every batch.
        placed = jax.device_put(self.variables, devices.replicated(local=True))
        return dataclasses.replace(self, variables=placed)

    def embed(self, images: ArrayLike | LazyImages) -> np.ndarray:
        """Takes [N, size, size, 3] uint8 images to [N, D] pooled features, not normalised."""
        images = images if isinstance(images, LazyImages) else np.asarray(images)
        size = self.preprocessing.image_size
        if images.dtype != np.uint8 or images.shape[1:] != (size, size, 3) or not len(images):
            raise InputError(
                f"the model takes uint8 images shaped [N, {size}, {size}, 3], "
                f"not {images.dtype} {list(images.shape)}."
            )
        return self.features(images)

    def features(self, images: Images) -> np.ndarray:
        """Like `embed`, but images of any size are resized, and pixels may be floats up to 255."""
        variables = self.on_device().variables

        def embed(batch: ArrayLike) -> Array:
            pixels = jax.device_put(batch, devices.batch_sharding(local=True)).astype(jnp.float32)
            return _features(self.network, self.preprocessing, variables, pixels)

        side = self.preprocessing.image_size
        if side >= LARGE_SIDE and jax.default_backend() == "cpu":
            return embed_in_pairs(embed, images)
        return embed_in_batches(embed, images, side)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _features(
    network: Network, preprocessing: Preprocessing, variables: Variables, pixels: Array
) -> Array:
    def embed(pixels: Array) -> Array:
        try:
            outputs: Any = network.apply(variables, preprocessing.normalise(pixels))
        except flax.errors.FlaxError as error:  # A plugin's code may have changed since training.
            raise InputError(f"the weights do not fit their network ({brief(error)}).") from error
        return outputs["features"]

    def embed_pieces(pixels: Array) -> Array:
        # Pieces reuse each other's memory, which stays in the cache.
        pieces = pixels.reshape(-1, min(CPU_BATCH, len(pixels)), *pixels.shape[1:])
        return jax.lax.map(embed, pieces).reshape(len(pixels), -1)

    if jax.default_backend() != "cpu":
        return embed(pixels)
    sharding = devices.batch_sharding(local=True)
    mesh, spec = sharding.mesh, sharding.spec
    # With `check_vma`, JAX would refuse a backbone that has a loop in it.
    mapped = jax.shard_map(embed_pieces, mesh=mesh, in_specs=spec, out_specs=spec, check_vma=False)
    return mapped(pixels)
