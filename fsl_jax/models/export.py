"""The exported model folder: `weights.safetensors` and `model.json`."""

import dataclasses
import hashlib
from pathlib import Path

import numpy as np
import safetensors.numpy
from flax.traverse_util import flatten_dict, unflatten_dict

from fsl_jax import devices, files
from fsl_jax.errors import InputError
from fsl_jax.models.model import Model, Preprocessing
from fsl_jax.models.network import Architecture, Network

FORMAT_VERSION = 1


def save_model(model: Model, folder: Path) -> None:
    arrays = flatten_dict(model.variables, sep="/")
    weights = safetensors.numpy.save({k: np.ascontiguousarray(v) for k, v in arrays.items()})
    files.make_folder(folder)
    with files.replacing(folder / "weights.safetensors") as temporary:
        temporary.write_bytes(weights)
    description = {
        "format_version": FORMAT_VERSION,
        "weights_sha256": hashlib.sha256(weights).hexdigest(),
        "architecture": dataclasses.asdict(model.network.architecture),
        "preprocessing": dataclasses.asdict(model.preprocessing),
        "origin": model.origin,
        "classes": model.classes,
        "base_mean": None if model.base_mean is None else model.base_mean.tolist(),
    }
    files.write_json(folder / "model.json", description)


def load_model(path: files.PathLike, *, dtype: str = "auto") -> Model:
    """Loads the model of a workdir, or an exported model folder.

    Args:
        path: either folder.
        dtype: of activations; "auto" is float32 on the CPU and bfloat16 elsewhere.
    """
    folder = _find(Path(path).expanduser())
    description = files.read_versioned_json(folder / "model.json", FORMAT_VERSION)
    try:
        weights = (folder / "weights.safetensors").read_bytes()
        whole = hashlib.sha256(weights).hexdigest() == description["weights_sha256"]
        architecture = Architecture(**description["architecture"])
        preprocessing = Preprocessing(**description["preprocessing"])
        classes, origin, mean = (description[key] for key in ("classes", "origin", "base_mean"))
    except (OSError, KeyError, TypeError) as error:
        raise InputError(f"the model in {folder} is incomplete: {error}.") from error
    if not whole:
        raise InputError(f"{folder}/weights.safetensors is damaged or belongs to another model.")
    return Model(
        Network(architecture, devices.compute_dtype(dtype)),
        unflatten_dict(safetensors.numpy.load(weights), sep="/"),
        preprocessing,
        tuple(classes),
        origin,
        None if mean is None else np.array(mean, np.float32),
    )


def _find(path: Path) -> Path:
    for folder in (path, path / "model"):
        if (folder / "model.json").is_file():
            return folder
    if (path / "metrics.jsonl").is_file():
        raise InputError(f"the run in {path} has not finished. Run its train command again.")
    raise InputError(f"no model in {path}. Give a workdir, or a folder that holds model.json.")
