"""Makes sure that a workdir is this run's, and records the run in its `config.json`."""

import json
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax
from ml_collections import ConfigDict

from fsl_jax import __version__, devices, files, migrations, outputs
from fsl_jax.config import flatten
from fsl_jax.data.store import Store
from fsl_jax.errors import InputError
from fsl_jax.keys import Trait, keys_with
from fsl_jax.training.recipe import count_steps
from fsl_jax.training.saved import reached_step

FORMAT_VERSION = 1  # Checkpoints and the model have versions of their own.

_OURS = (
    "checkpoints",
    "damaged",
    "metrics.jsonl",
    "model",
    "results.json",
    "stages",
    "tensorboard",
)
_PACKAGES = ("jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "grain", "numpy")
# These parts of `config.json` only record a run. The data's fingerprint covers its image count.
RECORDS = {"versions", "devices", "trained_before_on", "training_images"}


def describe_run(
    config: ConfigDict, store: Store, images: int, teacher: str | None, init: str | None
) -> dict[str, Any]:
    """The content of `config.json`. `teacher` and `init` are fingerprints of given models."""
    return {
        "format_version": FORMAT_VERSION,
        **config.to_dict(),
        "data_fingerprint": store.fingerprint,
        "training_images": images,
        "teacher_fingerprint": teacher,
        "init_fingerprint": init,
        "versions": {"fsl_jax": __version__} | {name: version(name) for name in _PACKAGES},
        "devices": {
            "kinds": [device.device_kind for device in jax.devices()],
            "hosts": jax.process_count(),
            "dtype": devices.compute_dtype(config.dtype),
        },
    }


def shared_settings(record: dict[str, Any]) -> str:
    """The settings that all hosts of a run must have in common."""
    own = keys_with(Trait.PER_HOST)
    return repr(sorted(item for item in flatten(record).items() if item[0] not in own))


def read_record(workdir: Path) -> dict[str, Any]:
    """The content of `config.json`, with every key that a config has today."""
    path = workdir / "config.json"
    try:
        return migrations.run_record(files.read_versioned_json(path, FORMAT_VERSION))
    except (KeyError, AttributeError, TypeError) as error:
        raise InputError(f"{path} is damaged or was not written by fsl-jax.") from error


def check_workdir(workdir: Path, record: dict[str, Any], last_step: int) -> None:
    """Refuses a folder in which the run that `record` describes can neither start nor go on."""
    path = workdir / "config.json"
    if path.exists():
        before = read_record(workdir)
        # A run that stopped before it saved anything has nothing to lose.
        stages = (workdir / "stages" / name for name in files.names_in(workdir / "stages"))
        if any(map(reached_step, (workdir, *stages))):
            _refuse_changes(workdir, before, record)
        if (reached := reached_step(workdir)) > last_step:
            raise InputError(
                f"the run in {workdir} is at step {reached}, past this config's last step, "
                f"{last_step}. Choose another `workdir`."
            )
    elif taken := [name for name in _OURS if (workdir / name).exists()]:
        raise InputError(
            f"{workdir} holds {taken[0]} but no config.json, so it is not a run to continue. "
            "Choose another `workdir`."
        )


def claim(workdir: Path, record: dict[str, Any]) -> None:
    """Writes `config.json`, keeping its record of what the steps so far were trained on."""
    files.make_folder(workdir)
    path = workdir / "config.json"
    if path.exists() and (reached := reached_step(workdir)):
        before = read_record(workdir)
        machine = {key: before[key] for key in ("devices", "versions")}
        earlier = before.get("trained_before_on", [])
        if reached == count_steps(record, record["training_images"]):
            record = record | machine  # This machine has no step left to take.
        elif record | machine != record and all(each["until_step"] < reached for each in earlier):
            earlier = [*earlier, {"until_step": reached, **machine}]
        record = record | ({"trained_before_on": earlier} if earlier else {})
    files.write_json(path, record)
    if record["file"]:  # This copy is only a record. Nothing ever runs it.
        outputs.write(workdir / "config_file.py", Path(record["file"]).read_bytes())


def _refuse_changes(workdir: Path, before: dict[str, Any], now: dict[str, Any]) -> None:
    # A run may be made longer, unless its length has shaped the steps that it has taken.
    optimizer = now["optimizer"]
    stretches = (
        optimizer["schedule"] != "steps" or optimizer["warmup_share"] or now["teacher"]["ramp"]
    )
    free = keys_with(Trait.RESUMABLE) | RECORDS | (set() if stretches else {"epochs"})
    before, now = (flatten(json.loads(json.dumps(record))) for record in (before, now))
    changes = [
        f"{key} was {before.get(key)} and is now {now.get(key)}"
        for key in before | now
        if free.isdisjoint({key, key.split(".")[0]}) and before.get(key) != now.get(key)
    ]
    if changes:
        raise InputError(
            f"{workdir} holds another run: {'; '.join(changes)}. Choose another `workdir`."
        )
