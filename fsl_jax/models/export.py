"""The exported model folder: `weights.safetensors` and `model.json`."""

import base64
import dataclasses
import hashlib
import sys
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

import numpy as np
import safetensors.numpy
from flax.traverse_util import flatten_dict, unflatten_dict

from fsl_jax import files, migrations
from fsl_jax.errors import InputError
from fsl_jax.models.model import Model, Preprocessing
from fsl_jax.models.network import build_network, describe_network
from fsl_jax.models.origin import Origin

FORMAT_VERSION = 2
_REMEDY = "Copy the model again, or run its train command again to export it from its checkpoint."


class DamagedModelError(InputError):
    """A `model.json` that cannot be read, and not because a newer version wrote it."""


class Weights(NamedTuple):
    content: bytes
    sha256: str


def serialise(model: Model) -> Weights:
    """A model's `weights.safetensors`."""
    # Some of Flax's layers have slashes in their variables' names, so those are quoted.
    flat = flatten_dict(model.variables).items()
    arrays = {"/".join(quote(name, safe="") for name in path): value for path, value in flat}
    content = safetensors.numpy.save({k: np.asarray(v, order="C") for k, v in arrays.items()})
    return Weights(content, hashlib.sha256(content).hexdigest())


def save_model(model: Model, folder: Path) -> None:
    weights = serialise(model)
    files.make_folder(folder)
    files.write(folder / "weights.safetensors", weights.content)
    hashes = model.image_hashes
    description = {
        "format_version": FORMAT_VERSION,
        "weights_sha256": weights.sha256,
        "architecture": describe_network(model.network),
        "preprocessing": dataclasses.asdict(model.preprocessing),
        "origin": model.origin,
        "classes": model.classes,
        "base_mean": None if model.base_mean is None else model.base_mean.tolist(),
        "margin": model.margin,
        "image_hashes": None if hashes is None else base64.b64encode(hashes.tobytes()).decode(),
    }
    files.write_json(folder / "model.json", description)


def read_model(folder: Path, dtype: str | None = None) -> Model:
    """The model that `save_model` wrote. It computes in `dtype`, or else as it was trained to."""
    description = read_description(folder)
    origin = description["origin"]
    try:
        weights = (folder / "weights.safetensors").read_bytes()
        whole = hashlib.sha256(weights).hexdigest() == description["weights_sha256"]
        description = migrations.model(description)
        network = build_network(description["architecture"], dtype or origin["dtype"])
        preprocessing = Preprocessing(**description["preprocessing"])
        classes = tuple(description["classes"])
        mean = description["base_mean"] and np.array(description["base_mean"], np.float32)
        encoded, margin = description["image_hashes"], description["margin"]
        hashes = np.frombuffer(base64.b64decode(encoded), "<u8") if encoded else None
    except InputError as error:
        raise InputError(f"cannot open the model in {folder}: {error}") from error
    except (FileNotFoundError, PermissionError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"the model in {folder} is incomplete: {error}. {_REMEDY}") from error
    if not whole:
        raise InputError(
            f"{folder}/weights.safetensors is damaged or belongs to another model. {_REMEDY}"
        )
    arrays = safetensors.numpy.load(weights).items()
    variables = unflatten_dict({tuple(map(unquote, k.split("/"))): v for k, v in arrays})
    return Model(network, variables, preprocessing, classes, origin, mean, margin, hashes)


def read_description(folder: Path) -> dict[str, Any]:
    """The content of a folder's `model.json`."""
    path = folder / "model.json"
    try:
        description = files.read_versioned_json(path, newest=sys.maxsize)
    except InputError as error:
        raise DamagedModelError(f"{error} {_REMEDY}") from error
    files.refuse_newer(path, int(description["format_version"]), FORMAT_VERSION)
    origin = description.get("origin")
    if not isinstance(origin, dict) or not origin.keys() >= Origin.__required_keys__:
        raise DamagedModelError(f"{path} is damaged. {_REMEDY}")
    return description
