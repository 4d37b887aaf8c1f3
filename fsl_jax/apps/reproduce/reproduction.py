"""Plans the runs behind the papers' tables, trains those that are left, and writes the tables."""

import dataclasses
import functools
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from fsl_jax import files, hosts
from fsl_jax.apps.reproduce import plans, tables
from fsl_jax.apps.reproduce.cost import training_size
from fsl_jax.apps.reproduce.papers import TABLES, Row, Table
from fsl_jax.apps.reproduce.runs import Job, Run
from fsl_jax.apps.reproduce.tables import Line
from fsl_jax.apps.train.run import Status, status, train
from fsl_jax.data.benchmarks import SIZES
from fsl_jax.data.datasets import open_data
from fsl_jax.errors import InputError, choose, log
from fsl_jax.evaluation.evaluate import evaluate
from fsl_jax.evaluation.results import Results, key_of, read_results
from fsl_jax.keys import Trait, keys_with
from fsl_jax.training.recipe import count_steps
from fsl_jax.training.saved import exported_step, reached_step


def reproduce(
    names: str | Sequence[str],
    workdir: files.PathLike,
    *,
    small: bool = False,
    dry_run: bool = False,
    hours: bool = False,
    data: str | Collection[str] | None = None,
    overrides: Mapping[str, Any] | None = None,
    data_dir: files.PathLike | None = None,
) -> str:
    """Trains the tables' rows in `workdir/runs`, and writes each table as Markdown and CSV.

    Tables in one workdir share their runs. Finished runs are skipped, and the others resume. If a
    run diverges, the rest are trained first, and then `FloatingPointError` is raised.

    Args:
        names: the tables, such as "ier_table6", or "all".
        small: train every run at the `small` scale, which is not comparable with the papers.
        dry_run: only plan; nothing is written or fetched. With `hours`, a few steps are timed.
        data: train only the rows on these data sets.
        overrides: config values for every run, as for `load_config`.

    Returns:
        The tables as Markdown or, for a dry run, the plan as a shell script.
    """
    if hours and not dry_run:
        raise InputError("`hours` needs `dry_run`.")
    names = [names] if isinstance(names, str) else names
    groups = {name: [name] for name in TABLES} | {"all": list(TABLES)}
    chosen = {each: TABLES[each] for name in names for each in choose("table", name, groups)}
    data_sets = [data] if isinstance(data, str) else data or SIZES
    for name in data_sets:
        choose("data set", name, SIZES)
    with hosts.sync_errors():
        plan = _Plan(chosen, files.any_path(workdir), small, overrides or {}, data_dir)
        plan.check(may_fetch=() if dry_run else data_sets)
    jobs = [job for run, job in plan.jobs.items() if run.data in data_sets]
    if not jobs:
        raise InputError(f"no row of {' or '.join(chosen)} is on {' or '.join(data_sets)}.")
    return plan.script(jobs, hours) if dry_run else plan.carry_out(jobs)


@dataclasses.dataclass
class _Plan:
    """The jobs that some tables need, and how far each of them has come."""

    tables: Mapping[str, Table]
    root: Path
    small: bool
    changes: Mapping[str, Any]
    data_dir: files.PathLike | None

    def __post_init__(self) -> None:
        rows = [row for table in self.tables.values() for row in table.rows]
        runs = [run for row in rows for run in row.run.lineage()]  # Teachers come first.
        self.jobs = {run: Job(run, self.root, self.small, self.changes) for run in runs}
        self._scored_on_val = {row.run for row in rows if row.split == "val"}
        self._failures: dict[Run, str] = {}  # These say why a run's rows stay empty.
        self._status: dict[Run, Status] = {}

    def check(self, *, may_fetch: Collection[str]) -> None:
        """Checks every job against its config and its folder, and writes nothing there."""
        fixed = keys_with(Trait.TABLE) | {key for run in self.jobs for key, _ in run.settings}
        if refused := self.changes.keys() & fixed:
            raise InputError(f"the tables decide config.{min(refused)}, so it cannot be changed.")
        for run, job in self.jobs.items():
            self._status[run] = self._checked_status(job, fetch=run.data in may_fetch)

    def _checked_status(self, job: Job, *, fetch: bool) -> Status:
        config, teacher = job.config, job.run.teacher
        plans.check_scored(config)
        if not reached_step(job.workdir):
            return plans.NOT_STARTED
        try:  # A new machine may have the runs, but not yet their data.
            open_data(job.run.data, self.data_dir, fetch=fetch)
        except InputError:
            trained = exported_step(job.workdir) == count_steps(config, training_size(config)[1])
            return Status(trained, results=None)
        if teacher and not self._status[teacher].trained:
            raise InputError(
                f"{job.workdir} has learnt from {self.jobs[teacher].workdir}, which is gone or "
                "would now change. Move the student away, or choose another `workdir`."
            )
        return status(config, job.workdir, data_dir=self.data_dir)

    def script(self, jobs: Sequence[Job], hours: bool) -> str:
        def then(job: Job) -> Iterator[str]:
            if job.run in self._scored_on_val:
                shots = ",".join(map(str, job.config.eval.shots))
                yield plans.command("evaluate", self.data_dir, **_validation(job), shots=shots)

        return plans.script(self._with_status(jobs), self.data_dir, hours=hours, then=then)

    def carry_out(self, jobs: Sequence[Job]) -> str:
        """Trains and scores whatever is left of the jobs, and returns the tables as Markdown."""

        def diverged(job: Job) -> None:
            self._failures[job.run] = "diverged"

        planned = self._with_status(self._with_data(jobs))
        files.make_folder(self.root)
        self._write_tables(keep=True)  # If they differ now, they were edited or had other settings.
        return plans.finish_in_turn(planned, self._finish, diverged, self._write_tables)

    def _with_status(self, jobs: Sequence[Job]) -> list[tuple[Job, Status]]:
        return [(job, self._status[job.run]) for job in jobs]

    def _with_data(self, jobs: Sequence[Job]) -> list[Job]:
        """The jobs whose data is available. The others are reported now, not hours later."""
        reasons = {}
        for name in dict.fromkeys(job.run.data for job in jobs):
            try:
                open_data(name, self.data_dir, fetch=True)
            except InputError as error:
                reasons[name] = str(error)
        self._failures |= {job.run: "no data" for job in jobs if job.run.data in reasons}
        if len(self._failures) == len(jobs):
            raise InputError(reasons[jobs[-1].run.data])
        for name, reason in reasons.items():
            log.info(f"The rows on {name} stay empty: {reason}")
        return [job for job in jobs if job.run not in self._failures]

    def _finish(self, job: Job) -> None:
        if job.run.teacher in self._failures:
            raise FloatingPointError("its teacher did.")
        if not self._status[job.run].results:
            results = train(job.config, job.workdir, data_dir=self.data_dir)
            self._status[job.run] = Status(True, results)
        if job.run in self._scored_on_val and not self._results(job, "val"):
            evaluate(**_validation(job), shots=job.config.eval.shots, data_dir=self.data_dir)

    def _results(self, job: Job, split: str) -> Results | None:
        test = self._status[job.run].results
        if split == "test" or not test:
            return test
        return read_results(_validation(job)["output"], key_of(test)._replace(split="val"))

    def _line(self, row: Row) -> Line:
        job, comparable = self.jobs[row.run], keys_with(Trait.COMPARABLE)
        caveats = ["small scale"] if self.small else []
        caveats += [f"{key} changed" for key in self.changes if key not in comparable]
        line = tables.compare(row, self._results(job, row.split), caveats=caveats)
        return line | {"note": self._failures.get(row.run, line["note"]), "run": job.workdir.name}

    def _write_tables(self, *, keep: bool = False) -> str:
        texts = []
        for name, (title, rows) in self.tables.items():
            lines = [self._line(row) for row in rows]
            texts.append(tables.markdown(title, lines))
            stem = self.root / f"{name}{'_small' if self.small else ''}"
            hosts.on_lead(functools.partial(tables.write, stem, lines, keep=keep, md=texts[-1]))
        return "\n".join(texts)


def _validation(job: Job) -> dict[str, Any]:
    """The arguments of `evaluate`, except `shots`, that score a job on the validation classes."""
    protocol = {key: job.config.eval[key] for key in ("queries", "episodes", "seed")}
    output = job.workdir / "results_val.json"
    return {"model": job.workdir, "split": "val", **protocol, "output": output}
