"""Weights that were trained in PyTorch, under our names and in our order of axes."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from fsl_jax.errors import InputError, some
from fsl_jax.models.network import Architecture, Network, Variables

Renaming = Sequence[tuple[str, Any]]  # Patterns for a layer's name, applied in turn.


def translate(
    state: Mapping[str, np.ndarray], layers: Renaming, architecture: Architecture, source: str
) -> Variables:
    """The variables of `architecture`. Every weight must find a place, and every place a weight."""
    arrays = {}
    for key, value in state.items():
        layer, _, leaf = key.rpartition(".")
        for pattern, replacement in layers:
            layer = re.sub(pattern, replacement, layer)
        if leaf.startswith("running_"):
            arrays[f"batch_stats/{layer}/{leaf.removeprefix('running_')}"] = value
        elif leaf == "weight" and value.ndim > 1:
            axes = (*range(2, value.ndim), 1, 0)
            arrays[f"params/{layer}/kernel"] = value.transpose(axes)
        elif leaf != "num_batches_tracked":
            arrays[f"params/{layer}/{'scale' if leaf == 'weight' else leaf}"] = value
    made = jax.eval_shape(Network(architecture).init, jax.random.key(0), jnp.zeros((1, 32, 32, 3)))
    wanted = {(name, x.shape) for name, x in flatten_dict(made, sep="/").items()}
    if odd := {name for name, _ in wanted ^ {(name, x.shape) for name, x in arrays.items()}}:
        raise InputError(
            f"{source} is not the {architecture.backbone} that fsl-jax knows. "
            f"These weights are missing, extra or of another shape: {some(odd)}."
        )
    return unflatten_dict({k: np.array(v, np.float32, order="C") for k, v in arrays.items()}, "/")


def imported_origin(source: str, data: str, views: str, padding: int) -> dict[str, Any]:
    """What a model of ours would record. Its support images get IER's augmentation."""
    return {
        "imported": source,
        "data": {"name": data, "fingerprint": None},
        "splits": ["train"],
        "views": views,
        "step": None,
        "generation": 0,
        "weights": "student",
        "dtype": "auto",
        "support": {"copies": 5, "augment": {"padding": padding, "jitter": 0.0, "flip": True}},
    }
