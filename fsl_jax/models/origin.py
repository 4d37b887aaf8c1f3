"""How a model came to be. docs/formats.md describes each field."""

import dataclasses
from typing import Any, NotRequired, TypedDict

from fsl_jax.data.augment import Augment
from fsl_jax.data.store import DataIdentity

# These stand for the data and the classes of pretrained models. DINOv2's data includes ImageNet.
IMAGENET, WEB = "all of ImageNet", "images from the web"
USUAL_SPREAD = 0.75  # The mean cosine distance between photos of different classes, for DINOv2.


class Support(TypedDict):
    """How the model's support images are augmented when it is scored."""

    copies: int
    augment: dict[str, Any]  # The fields of an `Augment`.


class Origin(TypedDict):
    data: DataIdentity
    splits: list[str]
    views: str
    step: int | None
    generation: int
    weights: str
    dtype: str
    support: Support
    also_seen: NotRequired[list[str]]
    untrained_classifier: NotRequired[bool]
    imported: NotRequired[str]
    source_sha256: NotRequired[str]
    zoom: NotRequired[float]
    spread: NotRequired[float]


def default_origin(data: str, augment: Augment) -> Origin:
    """The origin of a model of which only its data's name and its augmentation are known."""
    return Origin(
        data={"name": data, "fingerprint": None},
        splits=["train"],
        views="standard",
        step=None,
        generation=0,
        weights="student",
        dtype="auto",
        support={"copies": 5, "augment": dataclasses.asdict(augment)},
    )
