"""Plans the runs behind some of the papers' tables, trains those that are left, and tabulates."""

import functools
import shlex
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from fsl_jax import files, hosts
from fsl_jax.apps.reproduce import tables
from fsl_jax.apps.reproduce.papers import TABLES, Row
from fsl_jax.apps.reproduce.runs import Job, Run
from fsl_jax.apps.train.run import Status, status, train
from fsl_jax.apps.train.scores import episode_protocol
from fsl_jax.data.benchmarks import SIZES
from fsl_jax.data.datasets import open_data
from fsl_jax.errors import InputError, choose, log
from fsl_jax.evaluation.evaluate import evaluate
from fsl_jax.evaluation.results import Results, key_of, read_results
from fsl_jax.keys import Trait, keys_with
from fsl_jax.methods.checks import check_config
from fsl_jax.training.saved import exported_step, reached_step

HARMLESS, _FIXED = keys_with(Trait.COMPARABLE), keys_with(Trait.TABLE)


def reproduce(
    names: str | Sequence[str],
    workdir: files.PathLike,
    *,
    small: bool = False,
    dry_run: bool = False,
    data: str | Collection[str] | None = None,
    overrides: Mapping[str, Any] | None = None,
    data_dir: files.PathLike | None = None,
) -> str:
    """Trains the tables' rows in `workdir/runs`, and writes each table as Markdown and CSV.

    Tables share the runs in one workdir. Finished ones are skipped, and others resume. If a run
    diverges, the others are done first, and then `FloatingPointError` is raised.

    Args:
        names: such as "ier_table6", or "all".
        small: every run at the `small` scale, which is not comparable with the papers.
        dry_run: only plan; nothing is written or fetched.
        data: train only the rows on these data sets.
        overrides: config values for every run, as for `load_config`.

    Returns:
        The tables as Markdown or, for a dry run, the plan as a shell script.
    """
    names = [names] if isinstance(names, str) else names
    known = {name: [name] for name in TABLES} | {"all": list(TABLES)}
    names = list(dict.fromkeys(each for name in names for each in choose("table", name, known)))
    wanted = [data] if isinstance(data, str) else data or SIZES
    for name in wanted:
        choose("data set", name, SIZES)
    with hosts.sync_errors():
        fetched = () if dry_run else wanted
        work = _Reproduction(names, workdir, small, overrides or {}, data_dir, fetched)
    jobs = [job for run, job in work.jobs.items() if run.data in wanted]
    if not jobs:
        raise InputError(f"no row of {' or '.join(names)} is on {' or '.join(wanted)}.")
    return work.script(jobs) if dry_run else work.carry_out(jobs)


class _Reproduction:
    """Making one checks every run against its config and its folder, and writes nothing there."""

    def __init__(
        self,
        names: Sequence[str],
        workdir: files.PathLike,
        small: bool,
        changes: Mapping[str, Any],
        data_dir: files.PathLike | None,
        fetched: Collection[str],
    ):
        self._names, self._root, self._data_dir = names, files.any_path(workdir), data_dir
        self._small, self._changes = small, changes
        rows = [row for name in names for row in TABLES[name].rows]
        runs = [run for row in rows for run in row.run.lineage()]  # Teachers come first.
        if fixed := changes.keys() & (_FIXED | {key for run in runs for key, _ in run.settings}):
            raise InputError(f"the tables decide config.{min(fixed)}, so it cannot be changed.")
        self.jobs = {run: Job(run, self._root, small, changes) for run in runs}
        self._on_val = {row.run for row in rows if row.split == "val"}
        self._failures: dict[Run, str] = {}  # Why a run's rows stay empty.
        self._status: dict[Run, Status] = {}
        for run, job in self.jobs.items():
            self._status[run] = self._check(job, fetch=run.data in fetched)

    def _check(self, job: Job, *, fetch: bool) -> Status:
        config, teacher = job.config, job.run.teacher
        check_config(config)
        episode_protocol(config)
        if not config.eval.episodes:
            raise InputError("the tables need scores, so config.eval.episodes cannot be 0.")
        if not reached_step(job.workdir):
            return Status(step=0, trained=False, results=None)
        try:  # A new machine has the runs, but not yet their data.
            open_data(job.run.data, self._data_dir, fetch=fetch)
        except InputError:
            trained = exported_step(job.workdir) == job.cost()[0]
            return Status(reached_step(job.workdir), trained, results=None)
        if teacher and not self._status[teacher].trained:
            raise InputError(
                f"{job.workdir} has learnt from {self.jobs[teacher].workdir}, which is gone or "
                "would now change. Move the first away, or choose another `workdir`."
            )
        return status(config, job.workdir, data_dir=self._data_dir)

    def script(self, jobs: Sequence[Job]) -> str:
        flags = [] if self._data_dir is None else [f"--data_dir={self._data_dir}"]
        lines, total = [], 0
        for job in jobs:
            (steps, images), (done, trained, _) = job.cost(), self._status[job.run]
            total += 0 if trained else steps - done
            state = ", trained" if trained else f", {done:,} done" if done else ""
            lines.append(f"# {job.workdir.name}: {steps:,} steps of {images:,} images{state}")
            lines.append(job.command(*flags))
            if job.run in self._on_val:
                options = [f"--{key}={value}" for key, value in _validation(job).items()]
                shots = f"--shots={','.join(map(str, job.config.eval.shots))}"
                lines.append(shlex.join(["fsl-jax", "evaluate", *options, shots, *flags]))
        lines.append(f"# Runs: {len(jobs)}. Steps left: {total:,}.")
        return "\n".join(lines) + "\n"

    def carry_out(self, jobs: Sequence[Job]) -> str:
        jobs = self._with_data(jobs)
        files.make_folder(self._root)
        self._write_tables(keep=True)  # Any that differ now were edited, or are of other settings.
        for number, job in enumerate(jobs, start=1):
            finished = self._status[job.run].results
            _say(f"Run {number} of {len(jobs)}: {job.workdir}{' is finished' if finished else ''}")
            try:
                self._finish(job)
            except FloatingPointError as error:  # It would again, so it must not hold up the rest.
                _say(f"It diverged: {error}")
                self._failures[job.run] = "diverged"
            text = self._write_tables()  # After every run, for whoever looks in or cuts it off.
        if failed := [job.workdir.name for job in jobs if job.run in self._failures]:
            raise FloatingPointError(
                f"{', '.join(failed)} diverged. The tables in {self._root} have the other rows."
            )
        return text

    def _with_data(self, jobs: Sequence[Job]) -> list[Job]:
        """The jobs whose data can be had. The user hears of the others now, not hours later."""
        reasons = {}
        for name in dict.fromkeys(job.run.data for job in jobs):
            try:
                open_data(name, self._data_dir, fetch=True)
            except InputError as error:
                reasons[name] = str(error)
        self._failures |= {job.run: "no data" for job in jobs if job.run.data in reasons}
        if len(self._failures) == len(jobs):
            raise InputError(reasons[jobs[-1].run.data])
        for name, reason in reasons.items():
            _say(f"The rows on {name} stay empty: {reason}")
        return [job for job in jobs if job.run not in self._failures]

    def _finish(self, job: Job) -> None:
        if job.run.teacher in self._failures:
            raise FloatingPointError("its teacher did.")
        if not self._status[job.run].results:
            results = train(job.config, job.workdir, data_dir=self._data_dir)
            self._status[job.run] = Status(reached_step(job.workdir), True, results)
        if job.run in self._on_val and not self._results(job, "val"):
            evaluate(**_validation(job), shots=job.config.eval.shots, data_dir=self._data_dir)

    def _results(self, job: Job, split: str) -> Results | None:
        test = self._status[job.run].results
        if split == "test" or not test:
            return test
        return read_results(_validation(job)["output"], key_of(test)._replace(split="val"))

    def _line(self, row: Row) -> tables.Line:
        job = self.jobs[row.run]
        caveats = ["small scale"] if self._small else []
        caveats += [f"{key} changed" for key in self._changes if key not in HARMLESS]
        line = tables.compare(row, self._results(job, row.split), caveats=caveats)
        return line | {"note": self._failures.get(row.run, line["note"]), "run": job.workdir.name}

    def _write_tables(self, *, keep: bool = False) -> str:
        texts = []
        for name in self._names:
            title, rows = TABLES[name]
            lines = [self._line(row) for row in rows]
            texts.append(tables.markdown(title, lines))
            stem = self._root / f"{name}{'_small' if self._small else ''}"
            hosts.on_lead(functools.partial(tables.write_table, stem, texts[-1], lines, keep=keep))
        return "\n".join(texts)


def _validation(job: Job) -> dict[str, Any]:
    """The arguments of `evaluate`, but for the shots, that score a job on validation classes."""
    protocol = {key: job.config.eval[key] for key in ("queries", "episodes", "seed")}
    output = job.workdir / "results_val.json"
    return {"model": job.workdir, "split": "val", **protocol, "output": output}


def _say(text: str) -> None:
    log.info(text)
