"""Plans a sweep's runs, and trains those that are left."""

import dataclasses
import functools
import hashlib
import itertools
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from fsl_jax import files, hosts
from fsl_jax.apps.reproduce import plans
from fsl_jax.apps.sweep import table
from fsl_jax.apps.train.run import Status, status, train
from fsl_jax.config import load_config
from fsl_jax.errors import InputError
from fsl_jax.training.saved import reached_step

MAX_RUNS = 10_000


@dataclasses.dataclass(frozen=True, eq=False)
class _Job:
    row: str
    config_name: str
    overrides: Mapping[str, Any]
    workdir: Path

    @functools.cached_property
    def config(self) -> ConfigDict:
        return load_config(self.config_name, self.overrides)


def sweep(
    config: str | Sequence[str],
    workdir: files.PathLike,
    *,
    seeds: int = 3,
    vary: Mapping[str, Sequence[Any]] | None = None,
    overrides: Mapping[str, Any] | None = None,
    dry_run: bool = False,
    hours: bool = False,
    data_dir: files.PathLike | None = None,
) -> str:
    """Trains every row with every seed in `workdir/runs`, and writes table.md, .csv and .tex.

    Finished runs are skipped and the others resume, so seeds and values can be added later.

    Args:
        config: one or several, as `load_config` names them.
        seeds: how many, counting from 0.
        vary: values by config key. Each config gets a row for each combination.
        overrides: config values for every run.
        dry_run: only plan. With `hours`, a few steps of each row are timed.

    Returns:
        The table as Markdown or, for a dry run, the plan as a shell script.
    """
    if hours and not dry_run:
        raise InputError("`hours` needs `dry_run`.")
    names, root = [config] if isinstance(config, str) else list(config), files.any_path(workdir)
    with hosts.sync_errors():
        jobs = _plan(names, root, seeds, vary or {}, overrides or {})
        for job in jobs:
            plans.check_scored(job.config)
        states = {job: _status(job, data_dir, dry_run) for job in jobs}
    if dry_run:
        return plans.script(list(states.items()), data_dir, hours=hours)
    results, diverged = {job: each.results for job, each in states.items()}, set[_Job]()

    def finish(job: _Job) -> None:
        results[job] = results[job] or train(job.config, job.workdir, data_dir=data_dir)

    def write_table(*, keep: bool = False) -> str:
        runs = [table.Run(job.row, job.config.seed, results[job], job in diverged) for job in jobs]
        lines, caption = table.summarise(runs), table.caption(runs, overrides or {})
        hosts.on_lead(lambda: table.write(root / "table", lines, caption, keep=keep))
        return table.markdown(lines, caption)

    files.make_folder(root)
    write_table(keep=True)  # If it differs now, it was edited or had other rows.
    return plans.finish_in_turn(list(states.items()), finish, diverged.add, write_table)


def _plan(
    names: list[str], root: Path, seeds: int, vary: Mapping[str, Any], overrides: Mapping[str, Any]
) -> list[_Job]:
    """The first seed of every row comes first, so that an unfinished table has all its rows."""
    if "seed" in {*vary, *overrides}:
        raise InputError("a sweep sets config.seed itself. Give their number as `seeds`.")
    if both := vary.keys() & overrides.keys():
        raise InputError(f"config.{min(both)} is both set and varied. Choose one.")
    runs = seeds * len(names) if isinstance(seeds, int) else 0
    for key, values in vary.items():
        if isinstance(values, str) or not hasattr(values, "__len__") or not len(values):
            raise InputError(f"`vary` needs a list of values for {key}.")
        runs *= len(values)
    if not 1 <= runs <= MAX_RUNS:
        raise InputError(f"a sweep needs a config and `seeds`, and at most {MAX_RUNS:,} runs.")
    jobs = []
    for seed, name, *values in itertools.product(range(seeds), names, *vary.values()):
        varied = dict(zip(vary, values, strict=True))
        row = " ".join([name, *(f"{key}={value}" for key, value in varied.items())])
        # The hash keeps two rows apart that would otherwise have one folder.
        readable, digest = re.sub(r"[^\w.=]+", "-", row), hashlib.sha256(repr(row).encode())
        folder = f"{readable[-80:].strip('-.')}-{digest.hexdigest()[:6]}-seed{seed}"
        jobs.append(_Job(row, name, {**overrides, **varied, "seed": seed}, root / "runs" / folder))
    if len({job.workdir for job in jobs}) < len(jobs):
        raise InputError("a config or a value is given twice.")
    return jobs


def _status(job: _Job, data_dir: files.PathLike | None, dry_run: bool) -> Status:
    """Checks each row against its data now, and not after hours of other rows."""
    needs_no_check = job.config.seed and not reached_step(job.workdir)
    if needs_no_check or (dry_run and plans.is_unprepared(job.config.data.name, data_dir)):
        return plans.NOT_STARTED
    return status(job.config, job.workdir, data_dir=data_dir, fetch=True)
