"""A whole run: its stages are planned and checked first, then trained in turn."""

import copy
import functools
import itertools
from pathlib import Path
from typing import Any, NamedTuple

from ml_collections import ConfigDict

from fsl_jax import devices, files, hosts
from fsl_jax.apps.train.pretrained import shaped_like
from fsl_jax.apps.train.stage import Stage
from fsl_jax.apps.train.stages import stage_configs, stage_folders
from fsl_jax.data.datasets import open_data
from fsl_jax.data.store import Store
from fsl_jax.data.user_data import say_classes
from fsl_jax.errors import InputError, log
from fsl_jax.evaluation.protocol import episode_protocol
from fsl_jax.evaluation.results import Results
from fsl_jax.methods.checks import check_config
from fsl_jax.models.model import Model
from fsl_jax.training.locks import locked
from fsl_jax.training.recipe import make_recipe
from fsl_jax.training.saved import (
    exported_step,
    load_model,
    reached_step,
    saved_steps,
    weights_sha256,
)
from fsl_jax.training.workdir import (
    check_workdir,
    claim,
    describe_run,
    read_record,
    shared_settings,
)


def train(
    config: ConfigDict, workdir: files.PathLike, *, data_dir: files.PathLike | None = None
) -> Results | None:
    """Trains every stage in `workdir`, resuming if it can, then exports the model and scores it.

    Ctrl-C and SIGTERM save first, and then raise `KeyboardInterrupt` and `SystemExit`.

    Args:
        config: from `load_config`.
        workdir: the run's own folder, local or gs://. Several hosts must share it.
        data_dir: where prepared data lives. Data that is not there yet is fetched.

    Returns:
        The test classes' results, as in `results.json`, or None if `eval.episodes` is 0.
    """
    devices.keep_compiled()
    plan = hosts.lead_first(lambda: _plan(config, workdir, data_dir, fetch=True))
    last, last_record = plan[-1]
    hosts.check_agreement(shared_settings(last_record), last.workdir)
    with locked(last.workdir):
        hosts.on_lead(lambda: say_classes(last.store))
        # The folder is claimed before the first stage, which may train in a folder inside it.
        hosts.on_lead(functools.partial(claim, last.workdir, last_record))
        for number, (stage, record) in enumerate(plan, start=1):
            if stage is not last:
                hosts.on_lead(functools.partial(claim, stage.workdir, record))
            results = stage.run(f"stage {number} of {len(plan)}" if len(plan) > 1 else "train")
    return results


class Status(NamedTuple):
    """How far the last stage of a run is."""

    trained: bool  # Its last step has been exported.
    results: Results | None  # What `train` would return, if it has nothing left to do.


def status(
    config: ConfigDict,
    workdir: files.PathLike,
    *,
    data_dir: files.PathLike | None = None,
    fetch: bool = False,
) -> Status:
    """Refuses what `train` would refuse, but writes nothing in `workdir`."""
    last, _ = _plan(config, workdir, data_dir, fetch=fetch)[-1]
    exported = exported_step(last.workdir)
    trained = bool(exported) and exported == last.steps
    model = last.finished_model() if trained else None
    return Status(trained, last.scores.stored(model) if model else None)


def _plan(
    config: ConfigDict, workdir: files.PathLike, data_dir: files.PathLike | None, *, fetch: bool
) -> list[tuple[Stage, dict[str, Any]]]:
    """Returns each stage with its `config.json`, or refuses the run. It writes nothing."""
    workdir = files.any_path(workdir)
    config = _as_it_began(config, workdir)
    check_config(config)
    episode_protocol(config)
    teacher = config.teacher.path and weights_sha256(config.teacher.path)
    start = load_model(config.init) if config.init else None
    config = shaped_like(config, start) if start else config
    data = config.data
    store = open_data(
        data.name,
        data_dir,
        fetch=fetch,
        size=data.image_size,
        split_seed=data.split_seed,
        class_depth=data.class_depth,
    )
    if (side := store.split("train").images.shape[1]) != data.image_size:
        raise InputError(f"{store.name} has {side} px images, so config.data.image_size is fixed.")
    stages = _stages(config, workdir, store, start)
    # Making a recipe checks it. A later stage's teacher or start does not exist yet.
    _ = stages[0].recipe
    if config.pretrain.epochs:
        make_recipe(config, stages[0].base)
    stages[0].scores.check()

    configs = [*(stage.config for stage in stages[:-1]), config]
    images = len(stages[0].base.images)
    init = config.init and weights_sha256(config.init)
    records = [describe_run(each, store, images, teacher, init) for each in configs]
    plan = list(zip(stages, records, strict=True))
    for stage, record in reversed(plan):
        check_workdir(stage.workdir, record, stage.steps)
    for earlier, later in itertools.pairwise(stages):
        if reached_step(later.workdir) and exported_step(earlier.workdir) != earlier.steps:
            raise InputError(
                f"{later.workdir} has learnt from the model in {earlier.workdir}, which is gone "
                "or would now change. Choose another `workdir`."
            )
    for stage in stages:
        folder = stage.workdir
        # Weights whose description is damaged may have been trained too.
        trained = (folder / "model" / "model.json").exists() and exported_step(folder) != 0
        if trained and not saved_steps(folder) and not stage.finished_model():
            raise InputError(
                f"{folder} holds a trained model but no checkpoint to continue from. "
                "Score it with `fsl-jax evaluate`, or choose another `workdir`."
            )
    return plan


def _as_it_began(config: ConfigDict, workdir: Path) -> ConfigDict:
    """A run that began without `fine_tune`, as all those of version 0.2 did, goes on without it."""
    begun = config.fine_tune and any(map(reached_step, (workdir, workdir / "stages" / "0")))
    if begun and (workdir / "config.json").exists() and not read_record(workdir)["fine_tune"]:
        log.info(f"The run in {workdir} began without config.fine_tune, and goes on without it.")
        config = copy.deepcopy(config)
        config.fine_tune = False
    return config


def _stages(config: ConfigDict, workdir: Path, store: Store, start: Model | None) -> list[Stage]:
    """Each stage after the first learns from the one before, as its teacher or as its start."""
    configs, stages = stage_configs(config), list[Stage]()
    for each, folder in zip(configs, stage_folders(config, workdir), strict=True):
        if stages and each.teacher.kind == "frozen":
            each.teacher.path = str(stages[-1].workdir)
        pretrained = stages[-1].workdir if stages and each.pretrain.epochs else None
        stages.append(Stage(each, folder, store, pretrained or start))
    return stages
