"""The exported model folder: `weights.safetensors` and `model.json`."""

import base64
import dataclasses
import hashlib
import os
import sys
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy
from flax.traverse_util import flatten_dict, unflatten_dict

from fsl_jax import devices, files
from fsl_jax.errors import InputError
from fsl_jax.models import hub
from fsl_jax.models.model import Model, Preprocessing
from fsl_jax.models.network import Architecture, Network

FORMAT_VERSION = 1
UNFINISHED = ".unfinished"  # A file STEP.unfinished stands beside a checkpoint that is not whole.
_ORIGIN_KEYS = {"data", "splits", "views", "step", "generation", "weights", "dtype", "support"}
_REMEDY = "Copy the model again, or run its train command again to export it from its checkpoint."


class _DamagedError(InputError):
    """A `model.json` that cannot be read, and not because a newer version wrote it."""


class Weights(NamedTuple):
    content: bytes
    sha256: str


def serialise(model: Model) -> Weights:
    """A model's `weights.safetensors`."""
    arrays = flatten_dict(model.variables, sep="/")
    content = safetensors.numpy.save({k: np.ascontiguousarray(v) for k, v in arrays.items()})
    return Weights(content, hashlib.sha256(content).hexdigest())


def save_model(model: Model, folder: Path) -> None:
    weights = serialise(model)
    files.make_folder(folder)
    files.write(folder / "weights.safetensors", weights.content)
    hashes = model.image_hashes
    description = {
        "format_version": FORMAT_VERSION,
        "weights_sha256": weights.sha256,
        "architecture": dataclasses.asdict(model.network.architecture),
        "preprocessing": dataclasses.asdict(model.preprocessing),
        "origin": model.origin,
        "classes": model.classes,
        "base_mean": None if model.base_mean is None else model.base_mean.tolist(),
        "margin": model.margin,
        "image_hashes": None if hashes is None else base64.b64encode(hashes.tobytes()).decode(),
    }
    files.write_json(folder / "model.json", description)


def load_model(path: files.PathLike, *, dtype: str | None = None) -> Model:
    """Loads a model.

    Args:
        path: a workdir, an exported model folder, or `hf:OWNER/NAME` on the Hugging Face Hub.
        dtype: of activations; by default as the config that trained it said.
    """
    folder = _find(path)
    if not (folder / "model.json").exists():
        return hub.read_timm(str(path), folder, dtype)
    description = _describe(folder)
    try:
        weights = (folder / "weights.safetensors").read_bytes()
        whole = hashlib.sha256(weights).hexdigest() == description["weights_sha256"]
        architecture = Architecture(**description["architecture"])
        preprocessing = Preprocessing(**description["preprocessing"])
        classes, origin = tuple(description["classes"]), description["origin"]
        mean = description["base_mean"] and np.array(description["base_mean"], np.float32)
        encoded = description.get("image_hashes")
        hashes = np.frombuffer(base64.b64decode(encoded), "<u8") if encoded else None
    except (FileNotFoundError, PermissionError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"the model in {folder} is incomplete: {error}. {_REMEDY}") from error
    if not whole:
        raise InputError(
            f"{folder}/weights.safetensors is damaged or belongs to another model. {_REMEDY}"
        )
    return Model(
        Network(architecture, devices.compute_dtype(dtype or origin["dtype"])),
        unflatten_dict(safetensors.numpy.load(weights), sep="/"),
        preprocessing,
        classes,
        origin,
        mean,
        description.get("margin"),
        hashes,
    )


def weights_sha256(path: files.PathLike) -> str | None:
    """The fingerprint of the model that `load_model(path)` gives."""
    if not ((folder := _find(path)) / "model.json").exists():
        return hashlib.sha256((folder / "model.safetensors").read_bytes()).hexdigest()
    return _describe(folder).get("weights_sha256")


def exported_step(workdir: Path) -> int | None:
    """The step of a workdir's exported model, if it has one whose description can be read."""
    if not ((folder := workdir / "model") / "model.json").is_file():
        return None
    try:
        return _describe(folder)["origin"]["step"]
    except _DamagedError:
        return None


def saved_steps(workdir: Path) -> list[int]:
    """The steps of a workdir's checkpoints, oldest first."""
    names = files.names_in(workdir / "checkpoints")
    return sorted(int(name) for name in names if name.isdigit() and name + UNFINISHED not in names)


def _describe(folder: Path) -> dict[str, Any]:
    path = folder / "model.json"
    try:
        description = files.read_versioned_json(path, newest=sys.maxsize)
    except InputError as error:
        raise _DamagedError(f"{error} {_REMEDY}") from error
    files.refuse_newer(path, int(description["format_version"]), FORMAT_VERSION)
    origin = description.get("origin")
    if not isinstance(origin, dict) or not origin.keys() >= _ORIGIN_KEYS:
        raise _DamagedError(f"{path} is damaged. {_REMEDY}")
    return description


def _find(name: files.PathLike) -> Path:
    if os.fspath(name).startswith(hub.PREFIX):
        return hub.download(os.fspath(name))
    if (path := files.any_path(name)).suffix == ".pth":
        raise InputError(f"{path} is PyTorch's. Run `fsl-jax convert` on it first.")
    if (path / "model.json").is_file():
        return path
    if (path / "model" / "model.json").is_file():
        step = _describe(path / "model")["origin"]["step"]
        # A run that was made longer still holds its earlier model, which is not the one meant.
        if step is not None and step >= max(saved_steps(path), default=0):
            return path / "model"
    if (path / "metrics.jsonl").is_file() or any(path.glob("stages/*/metrics.jsonl")):
        raise InputError(f"the run in {path} has not finished. Run its train command again.")
    raise InputError(
        f"no model in {path}. Give a workdir, a folder that holds model.json, or hf:OWNER/NAME."
    )
