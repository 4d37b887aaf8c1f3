"""A whole run: check, train, export, score."""

import dataclasses

from ml_collections import ConfigDict

from fsl_jax import files
from fsl_jax.data.benchmarks import open_data
from fsl_jax.data.store import Store
from fsl_jax.fewshot.evaluation import Results, measure
from fsl_jax.fewshot.protocol import Protocol
from fsl_jax.fewshot.scoring import score
from fsl_jax.models.export import exported_step, save_model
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
    workdir = files.local_path(workdir)
    check_config(config)
    protocol = _protocol(config)
    store = open_data(config.data.name, data_dir, fetch=True)
    base = store.split("train").first(config.data.images_per_class)
    recipe = make_recipe(config, base)
    validate = None
    if config.eval.episodes:
        protocol.check(store.split("test"))
        validate = _validation(recipe, store, protocol) if config.eval.every else None
    claim(workdir, config, store, recipe.last_step)

    model = _model(recipe, store, fit(recipe, base, workdir, validate))
    base_mean = model.embed(base.first(_IMAGES_PER_CLASS_FOR_MEAN).images).mean(axis=0)
    if not recipe.last_step or exported_step(workdir) != recipe.last_step:
        (workdir / "results.json").unlink(missing_ok=True)  # An earlier model's.
    save_model(dataclasses.replace(model, base_mean=base_mean), workdir / "model")
    if not config.eval.episodes:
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
    return Protocol(
        **{key: config.eval[key] for key in ("ways", "shots", "queries", "seed", "support_copies")},
        episodes=config.eval.episodes or 1,  # Checked even if unused: the exported model keeps it.
        support_augment=_support_augment(config),
    )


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
        "dtype": recipe.config.dtype,
        "support": {
            "copies": recipe.config.eval.support_copies,
            "augment": dataclasses.asdict(_support_augment(recipe.config)),
        },
    }
    classes = store.split("train").classes
    return Model(recipe.network, state.variables, recipe.preprocessing, classes, origin)
