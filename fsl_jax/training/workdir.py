"""Makes sure that a workdir is this run's, and records the run in its `config.json`."""

import json
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax
from ml_collections import ConfigDict

from fsl_jax import __version__, devices, files
from fsl_jax.config import flatten
from fsl_jax.data.store import Store
from fsl_jax.errors import InputError
from fsl_jax.models.export import exported_step, saved_step

FORMAT_VERSION = 1  # Of the workdir, its checkpoints included.

_OURS = ("checkpoints", "metrics.jsonl", "model", "results.json", "tensorboard")
_PACKAGES = ("jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "grain", "numpy")
# None of these changes the weights at any step.
_FREE = ("epochs", "max_steps", "checkpoint_every", "log_every", "eval", "versions", "devices")


def claim(workdir: Path, config: ConfigDict, store: Store, last_step: int) -> None:
    """Starts or continues a run in `workdir`, or refuses and leaves the folder as it was."""
    record = {
        "format_version": FORMAT_VERSION,
        **config.to_dict(),
        "data_fingerprint": store.fingerprint,
        "versions": {"fsl_jax": __version__} | {name: version(name) for name in _PACKAGES},
        "devices": {
            "kinds": [device.device_kind for device in jax.local_devices()],
            "dtype": devices.compute_dtype(config.dtype),
        },
    }
    path = workdir / "config.json"
    if path.exists():
        before = files.read_versioned_json(path, FORMAT_VERSION)
        saved, exported = saved_step(workdir), exported_step(workdir)
        # A run that stopped before it saved anything has nothing to lose.
        if saved or exported:
            _refuse_changes(workdir, before, json.loads(json.dumps(record)))
        if exported and not saved:
            raise InputError(
                f"{workdir} holds a trained model but no checkpoint to continue from. "
                "Score it with `fsl-jax evaluate`, or choose another --workdir."
            )
        if (reached := max(saved, exported or 0)) > last_step:
            raise InputError(
                f"the run in {workdir} is at step {reached}, past this config's last step, "
                f"{last_step}. Choose another --workdir."
            )
    elif taken := [name for name in _OURS if (workdir / name).exists()]:
        raise InputError(
            f"{workdir} holds {taken[0]} but no config.json, so it is not a run to continue. "
            "Choose another --workdir."
        )
    files.make_folder(workdir)
    files.write_json(path, record)


def _refuse_changes(workdir: Path, before: dict[str, Any], now: dict[str, Any]) -> None:
    before, now = flatten(before), flatten(now)
    changes = [
        f"{key} was {before.get(key)} and is now {now.get(key)}"
        for key in before | now
        if key.split(".")[0] not in _FREE and before.get(key) != now.get(key)
    ]
    if changes:
        raise InputError(
            f"{workdir} holds another run: {'; '.join(changes)}. Choose another --workdir."
        )
