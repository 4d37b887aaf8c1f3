"""A whole run: check, train, export, score."""

import dataclasses
import json
from pathlib import Path

from ml_collections import ConfigDict

from fsl_jax import files
from fsl_jax.data.benchmarks import open_data
from fsl_jax.data.store import Store
from fsl_jax.fewshot.evaluation import Results, measure
from fsl_jax.fewshot.protocol import Protocol
from fsl_jax.fewshot.scoring import score
from fsl_jax.models.export import save_model
from fsl_jax.models.model import Model
from fsl_jax.training.loop import Validate, fit
from fsl_jax.training.recipe import Recipe, check_config, make_recipe
from fsl_jax.training.state import TrainState, initial_state
from fsl_jax.training.workdir import claim
from fsl_jax.views.augment import Augment

_IMAGES_PER_CLASS_FOR_MEAN = 32


def train(
    config: ConfigDict, workdir: files.PathLike, *, data_dir: files.PathLike | None = None
) -> Results | None:
    """Trains in `workdir`, resuming if it can, then exports the last model and scores it.

    Args:
        config: from `load_config`.
        workdir: the run's own folder.
        data_dir: where prepared data lives. Data that is not there yet is fetched.

    Returns:
        The test classes' results, as in `results.json`, or None if `eval.episodes` is 0.
    """
    workdir = Path(workdir).expanduser()
    check_config(config)
    protocol = _protocol(config) if config.eval.episodes else None
    store = open_data(config.data.name, data_dir, fetch=True)
    base = store.split("train").first(config.data.images_per_class)
    recipe = make_recipe(config, base)
    validate = None
    if protocol:
        protocol.check(store.split("test"))
        validate = _validation(recipe, store, protocol) if config.eval.every else None
    claim(workdir, config, store, recipe.last_step)

    model = _model(recipe, store, fit(recipe, base, workdir, validate))
    base_mean = model.embed(base.first(_IMAGES_PER_CLASS_FOR_MEAN).images).mean(axis=0)
    _drop_outdated_results(workdir, recipe.last_step)
    save_model(dataclasses.replace(model, base_mean=base_mean), workdir / "model")
    if not protocol:
        return None
    results = measure(model, store, "test", protocol)
    if config.eval.untrained:
        untrained = _model(recipe, store, initial_state(recipe))
        results["untrained"] = measure(untrained, store, "test", protocol)["scores"]
    files.write_json(workdir / "results.json", results)
    return results


def _support_augment(config: ConfigDict) -> Augment:
    augment = Augment(**config.augment)
    return augment if config.eval.support_jitter else dataclasses.replace(augment, jitter=0.0)


def _protocol(config: ConfigDict) -> Protocol:
    keys = ("episodes", "ways", "shots", "queries", "seed", "support_copies")
    return Protocol(**{k: config.eval[k] for k in keys}, support_augment=_support_augment(config))


def _validation(recipe: Recipe, store: Store, protocol: Protocol) -> Validate:
    """Scores on validation classes. It is only logged: the last model is always the one kept."""
    most = recipe.config.eval.val_images_per_class
    split = store.split("val").first(most and max(most, protocol.images_per_class))
    protocol.check(split)

    def validate(state: TrainState) -> dict[str, float]:
        scores = score(_model(recipe, store, state), split, protocol)
        return {f"val_{row['shots']}shot": row["accuracy"] for row in scores}

    return validate


def _model(recipe: Recipe, store: Store, state: TrainState) -> Model:
    origin = {
        "data": {"name": store.name, "fingerprint": store.fingerprint},
        "step": int(state.step),
        "support": {
            "copies": recipe.config.eval.support_copies,
            "augment": dataclasses.asdict(_support_augment(recipe.config)),
        },
    }
    classes = store.split("train").classes
    return Model(recipe.network, state.variables, recipe.preprocessing, classes, origin)


def _drop_outdated_results(workdir: Path, step: int) -> None:
    """A run that has been made longer must not keep the shorter one's scores beside its model."""
    path = workdir / "results.json"
    if path.exists() and json.loads(path.read_bytes())["model"]["step"] != step:
        path.unlink()
