"""The models that `classify` uses unless others are named. docs/results.md compares them."""

from typing import NamedTuple

from fsl_jax.errors import InputError, choose
from fsl_jax.evaluation.encoder import Models

_SMALL = "hf:facebook/dinov2-with-registers-small"


class Preset(NamedTuple):
    models: Models
    views: int = 2


PRESETS = {
    "default": Preset(_SMALL),
    "accurate": Preset(
        ("hf:facebook/dinov2-base", "hf:google/siglip2-base-patch16-224", _SMALL), 1
    ),
}


def choose_preset(model: Models | None, preset: str | None) -> Preset:
    if model is None:
        return choose("preset", preset or "default", PRESETS)
    if preset:
        raise InputError("give either a `model` or a `preset`, but not both.")
    return Preset(model)
