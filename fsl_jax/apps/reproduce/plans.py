"""What `reproduce` and `sweep` share: a list of runs, as a script or trained in turn."""

import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

from ml_collections import ConfigDict

from fsl_jax import files
from fsl_jax.apps.reproduce.cost import Cost, StageCost, stage_costs, total
from fsl_jax.apps.train.run import Status
from fsl_jax.apps.train.stages import stage_folders
from fsl_jax.data.benchmarks import SIZES
from fsl_jax.data.datasets import open_data
from fsl_jax.errors import InputError, log
from fsl_jax.evaluation.protocol import episode_protocol
from fsl_jax.methods.checks import check_config
from fsl_jax.training.saved import reached_step

NOT_STARTED = Status(trained=False, results=None)


class Planned(Protocol):
    """A run, as the arguments of `load_config` with their result, and a folder."""

    @property
    def config_name(self) -> str: ...
    @property
    def overrides(self) -> Mapping[str, Any]: ...
    @property
    def config(self) -> ConfigDict: ...
    @property
    def workdir(self) -> Path: ...


def check_scored(config: ConfigDict) -> None:
    """Refuses a config that is wrong, or that would give a table no score."""
    check_config(config)
    episode_protocol(config)
    if not config.eval.episodes:
        raise InputError("a table needs scores, so config.eval.episodes cannot be 0.")


def script[P: Planned](
    jobs: Sequence[tuple[P, Status]],
    data_dir: files.PathLike | None,
    *,
    hours: bool,
    then: Callable[[P], Iterable[str]] = lambda _: (),
) -> str:
    """A shell script that trains each job and `then` does more, with the costs in comments."""
    lines, left, timings = [], list[Cost](), dict[str, list[StageCost]]()
    data_sets = set[str]()
    for job, (trained, _) in jobs:
        config = job.config
        data_sets.add(config.data.name)
        alike = config.copy_and_resolve_references()
        alike.seed = 0  # Runs that differ only by their seed are timed once.
        if (key := repr(alike.to_dict())) not in timings:
            timings[key] = stage_costs(config, timed=hours, data_dir=data_dir)
        reached = [reached_step(folder) for folder in stage_folders(config, job.workdir)]
        for done, (steps, _, cost) in zip(reached, timings[key], strict=True):
            left.append(cost.share(0 if trained else max(1 - done / max(steps, 1), 0)))
        whole = total([stage.cost for stage in timings[key]])
        state = ", trained" if trained else f", {sum(reached):,} steps done" if any(reached) else ""
        stages = ", then ".join(
            f"{steps:,} steps of {images:,} images" for steps, images, _ in timings[key]
        )
        name = " ".join(job.workdir.name.split())
        lines.append(f"# {name}: {stages}{state}; {whole}")
        flags = {f"config.{key}": value for key, value in job.overrides.items()}
        flags = {"config": job.config_name, **flags, "workdir": job.workdir}
        lines.append(command("train", data_dir, **flags))
        lines += then(job)
    lines.append(f"# Runs: {len(jobs)}. Left to train: {total(left)}.")
    if missing := [name for name in sorted(data_sets) if is_unprepared(name, data_dir)]:
        lines.append(f"# Not prepared yet: {', '.join(missing)}. See `fsl-jax prepare --help`.")
    return "\n".join(lines) + "\n"


def command(name: str, data_dir: files.PathLike | None, **flags: Any) -> str:
    flags |= {} if data_dir is None else {"data_dir": data_dir}
    return shlex.join(["fsl-jax", name, *(f"--{key}={value}" for key, value in flags.items())])


def finish_in_turn[P: Planned](
    jobs: Sequence[tuple[P, Status]],
    finish: Callable[[P], None],
    diverged: Callable[[P], None],
    write_tables: Callable[[], str],
) -> str:
    """Returns the last tables. If a run diverges, the others are finished before that is raised."""
    failed = []
    for number, (job, status) in enumerate(jobs, start=1):
        finished = " is finished" if status.results else ""
        log.info(f"Run {number} of {len(jobs)}: {job.workdir}{finished}")
        try:
            finish(job)
        except FloatingPointError as error:  # A retry would diverge too.
            log.info(f"It diverged: {error}")
            failed.append(job.workdir.name)
            diverged(job)
        text = write_tables()  # This keeps them current if the command is cut off.
    if failed:
        root = job.workdir.parent.parent
        raise FloatingPointError(
            f"{', '.join(failed)} diverged. The tables in {root} have the other rows."
        )
    return text


def is_unprepared(name: str, data_dir: files.PathLike | None) -> bool:
    """Whether `name` is a benchmark that has not been prepared."""
    try:
        return name in SIZES and not open_data(name, data_dir)
    except InputError:
        return True
