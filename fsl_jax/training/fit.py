"""Trains a method that was put together in Python, without a config."""

from typing import Any

import jax
import numpy as np

from fsl_jax import devices, files, hosts
from fsl_jax.data.split import Split
from fsl_jax.errors import InputError
from fsl_jax.methods.method import Method
from fsl_jax.methods.teachers import FrozenTeacher
from fsl_jax.methods.views.sets import VIEW_SETS
from fsl_jax.models.export import save_model
from fsl_jax.models.model import Model, Preprocessing
from fsl_jax.models.network import Variables, inference_dtype
from fsl_jax.models.origin import Origin, default_origin
from fsl_jax.training.locks import locked
from fsl_jax.training.loop import run_steps
from fsl_jax.training.recipe import Recipe, generation
from fsl_jax.training.saved import reached_step


def fit(
    method: Method,
    data: Split,
    workdir: files.PathLike,
    *,
    steps: int,
    resume: bool = False,
    mean: tuple[float, ...] = (0.5, 0.5, 0.5),
    std: tuple[float, ...] = (0.25, 0.25, 0.25),
    **settings: Any,
) -> Model:
    """Trains for so many steps, with logs and checkpoints in `workdir`, and exports the model.

    Args:
        resume: go on from the workdir's checkpoint. Code cannot be compared as configs can, so it
            is for you to know that the method and the data are still the same.
        mean, std: the pixels' normalisation, on the scale from 0 to 1.
        settings: other fields of `Recipe`, such as `seed`, `dtype` and `checkpoint_every`.
    """
    devices.keep_compiled()
    folder = files.any_path(workdir)
    recipe = Recipe(method, data, Preprocessing(data.images.shape[1], mean, std), steps, **settings)
    if (folder / "config.json").exists():
        raise InputError(f"{folder} holds a run of `train`. Choose another `workdir`.")
    if (reached := reached_step(folder)) > (steps if resume else 0):
        remedy = "Ask for more `steps`" if resume else "Pass resume=True to go on from there"
        raise InputError(f"{folder} is at step {reached}. {remedy}, or choose another `workdir`.")
    with locked(folder):
        state = run_steps(recipe, folder)
        model = to_model(recipe, state.variables, _origin(recipe))
        hosts.on_lead(lambda: save_model(model, folder / "model"))
    return model


def _origin(recipe: Recipe) -> Origin:
    method, origin = recipe.method, default_origin("", recipe.method.augment)
    views = VIEW_SETS.name_of(method.views) or type(method.views).__name__
    origin.update({"step": recipe.steps, "dtype": recipe.dtype, "views": views})
    teacher = method.teacher.model if isinstance(method.teacher, FrozenTeacher) else None
    return with_lineage(origin, recipe.data, recipe.start, teacher)


def with_lineage(origin: Origin, data: Split, start: Model | None, teacher: Model | None) -> Origin:
    """Adds what a model inherits from the one that it started from, and from its teacher."""
    origin["generation"] = generation(teacher)
    seen = {name for model in (start, teacher) if model for name in model.seen}
    if seen := seen - set(data.classes):
        origin["also_seen"] = sorted(seen)
    return origin


def to_model(recipe: Recipe, variables: Variables, origin: Origin) -> Model:
    """A model with a copy of the variables on this host, which the next step cannot consume."""
    variables = jax.tree.map(np.array, jax.device_get(variables))
    # It computes as it will once it is loaded, so that `evaluate` repeats the run's scores.
    network = recipe.network.clone(dtype=inference_dtype(recipe.network.backbone, recipe.dtype))
    return Model(network, variables, recipe.preprocessing, recipe.data.classes, origin)
