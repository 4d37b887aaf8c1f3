"""The folder of a saved classifier, which docs/formats.md describes."""

import io
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fsl_jax import files, migrations
from fsl_jax.apps.classify.learner import Learner
from fsl_jax.apps.classify.names import NameLogits
from fsl_jax.errors import InputError, brief
from fsl_jax.evaluation.calibration import Calibration
from fsl_jax.evaluation.encoder import Encoder, load_models
from fsl_jax.evaluation.solver import Solver
from fsl_jax.models import hub
from fsl_jax.models.export import save_model

FORMAT_VERSION = 2


class Fitted(NamedTuple):
    encoder: Encoder
    learner: Learner
    classes: np.ndarray
    hashes: np.ndarray  # Those of the support's images, as an `Embedder` gives them.


def check_folder(folder: Path) -> None:
    if files.names_in(folder):
        raise InputError(f"{folder} is not empty. Choose another folder.")
    files.make_folder(folder)


def write(folder: Path, fitted: Fitted, *, reject: float, cache: bool) -> None:
    encoder, learner, classes, hashes = fitted
    if not all(isinstance(name, str | int | float) for name in classes.tolist()):
        raise InputError("only labels that are text or numbers can be saved.")
    check_folder(folder)
    for number, model in enumerate(encoder.models):
        if not model.hub_name:
            save_model(model, folder / "models" / str(number))
    arrays: Any = {"features": learner.features, "labels": learner.labels, "hashes": hashes}
    if learner.names:
        arrays |= {"name_weights": learner.names.weights, "name_bias": learner.names.bias}
    np.savez(content := io.BytesIO(), **arrays)
    files.write(folder / "support.npz", content.getvalue())
    description = {
        "format_version": FORMAT_VERSION,
        "models": [model.hub_name for model in encoder.models],
        "settings": {
            "classifier": learner.solver.name,
            "centre": encoder.centre,
            "views": encoder.views,
            "names": bool(learner.names),
            "reject": float(reject),
            "cache": bool(cache),
        },
        "even_out": learner.solver.even_out,
        "spread": learner.spread,
        "doubts_strangers": learner.doubts_strangers,
        "classes": classes.tolist(),
        "calibration": learner.calibration._asdict(),
    }
    files.write_json(folder / "classifier.json", description)


def read(folder: Path) -> tuple[Fitted, dict[str, Any]]:
    """What `write` wrote, and the estimator's arguments."""
    if not (path := folder / "classifier.json").exists():
        raise InputError(f"{folder} holds no saved classifier.")
    description = files.read_versioned_json(path, FORMAT_VERSION)
    try:
        with np.load(io.BytesIO((folder / "support.npz").read_bytes())) as file:
            arrays = dict(file)
    except Exception as error:  # NumPy passes on whatever the zip reader raises.
        raise InputError(f"{folder / 'support.npz'} is missing or damaged.") from error
    try:
        description, arrays = migrations.classifier(description, arrays)
        settings, classes = description["settings"], np.array(description["classes"])
        hashes = arrays["hashes"]
        models = [
            name if name and name.startswith(hub.PREFIX) else folder / "models" / str(number)
            for number, name in enumerate(description["models"])
        ]
        encoder = Encoder(load_models(models), settings["centre"], settings["views"], photos=True)
        learner = Learner(
            Solver(settings["classifier"], encoder.needs_support_mean, description["even_out"]),
            arrays["features"],
            arrays["labels"],
            Calibration(**description["calibration"]),
            NameLogits(arrays["name_weights"], arrays["name_bias"]) if settings["names"] else None,
            description["spread"],
            description["doubts_strangers"],
        )
    except (KeyError, TypeError, AttributeError) as error:
        raise InputError(f"the classifier in {folder} is damaged ({brief(error)}).") from error
    if (learner.labels.max() + 1, learner.features.shape[1]) != (len(classes), encoder.width):
        raise InputError(f"the files in {folder} belong to different classifiers.")
    return Fitted(encoder, learner, classes, hashes), settings | {"model": models}
