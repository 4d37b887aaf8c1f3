"""Weights that were trained in PyTorch, under our names and in our order of axes."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from fsl_jax.errors import InputError, some
from fsl_jax.models.network import Network, Variables

Renaming = Sequence[tuple[str, Any]]  # Patterns for a layer's name, applied in turn.


def translate(
    state: Mapping[str, np.ndarray], layers: Renaming, network: Network, source: str
) -> Variables:
    """The variables of `network`. Every weight must find a place, and every place a weight."""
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
    _, made = network.shapes(32)
    wanted = {(name, x.shape) for name, x in flatten_dict(made, sep="/").items()}
    if odd := {name for name, _ in wanted ^ {(name, x.shape) for name, x in arrays.items()}}:
        raise InputError(
            f"{source} is not the {type(network.backbone).__name__} that fsl-jax knows. "
            f"These weights are missing, extra or of another shape: {some(odd)}."
        )
    return unflatten_dict({k: np.array(v, np.float32, order="C") for k, v in arrays.items()}, "/")
