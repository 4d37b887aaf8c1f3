"""Finds what a run has saved: its checkpoints and its model."""

import hashlib
import os
from pathlib import Path

from fsl_jax import files
from fsl_jax.errors import InputError
from fsl_jax.models import hub
from fsl_jax.models.export import DamagedModelError, read_description, read_model
from fsl_jax.models.model import Model
from fsl_jax.models.pretrained import read_pretrained

UNFINISHED = ".unfinished"  # The file STEP.unfinished marks a checkpoint that is not whole.


def load_model(path: files.PathLike, *, dtype: str | None = None) -> Model:
    """Loads a model.

    Args:
        path: a workdir, an exported model folder, `hf:OWNER/NAME` on the Hugging Face Hub, or a
            folder that transformers or timm has saved.
        dtype: the type of the activations. By default it is the one in the model's config.
    """
    name, folder = os.fspath(path), _model_folder(path)
    exported = (folder / "model.json").exists()
    model = read_model(folder, dtype) if exported else read_pretrained(name, folder, dtype)
    if name.startswith(hub.PREFIX):
        object.__setattr__(model, "hub_name", hub.pinned(name, folder))
    return model


def weights_sha256(path: files.PathLike) -> str | None:
    """The fingerprint of the model that `load_model(path)` gives."""
    if ((folder := _model_folder(path)) / "model.json").exists():
        return read_description(folder).get("weights_sha256")
    with (folder / "model.safetensors").open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def saved_steps(workdir: Path) -> list[int]:
    """The steps of a workdir's checkpoints, oldest first."""
    names = files.names_in(workdir / "checkpoints")
    return sorted(int(name) for name in names if name.isdigit() and name + UNFINISHED not in names)


def exported_step(workdir: Path) -> int | None:
    """The step of a workdir's exported model, if it has one whose description can be read."""
    try:
        return read_description(workdir / "model")["origin"]["step"]
    except DamagedModelError:
        return None


def reached_step(workdir: Path) -> int:
    """The latest step of which a workdir holds weights, or 0."""
    return max([*saved_steps(workdir), exported_step(workdir) or 0])


def _model_folder(name: files.PathLike) -> Path:
    if os.fspath(name).startswith(hub.PREFIX):
        return hub.download(os.fspath(name))
    if (path := files.any_path(name)).suffix == ".pth":
        raise InputError(f"{path} is PyTorch's. Run `fsl-jax convert` on it first.")
    if (path / "model.json").is_file():
        return path
    if not files.is_remote(path) and (path / "model.safetensors").is_file():
        return path
    if (path / "model" / "model.json").is_file():
        step = read_description(path / "model")["origin"]["step"]
        # A run that is being made longer still holds the model of its earlier end.
        if step is not None and step >= max(saved_steps(path), default=0):
            return path / "model"
    if (path / "metrics.jsonl").is_file() or any(path.glob("stages/*/metrics.jsonl")):
        raise InputError(f"the run in {path} has not finished. Run its train command again.")
    raise InputError(
        f"no model in {path}. Give a workdir, a folder that holds model.json, or hf:OWNER/NAME."
    )
