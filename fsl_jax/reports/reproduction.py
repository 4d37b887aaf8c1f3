"""Plans the runs behind some of the papers' tables, trains those that are left, and tabulates."""

import sys
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from fsl_jax import files
from fsl_jax.data.benchmarks import SIZES, open_data
from fsl_jax.errors import InputError, choose
from fsl_jax.fewshot.evaluation import Results, evaluate, read_results
from fsl_jax.reports import tables
from fsl_jax.reports.papers import TABLES, Row
from fsl_jax.reports.runs import Job, Run
from fsl_jax.training.checks import check_config
from fsl_jax.training.run import finished_results, train
from fsl_jax.training.stage import episode_protocol

# Changing these leaves a run comparable with the paper's.
_HARMLESS = {"seed", "checkpoint_every", "log_every", "dtype", "eval.episodes", "eval.seed"}
_HARMLESS |= {"eval.every", "eval.val_images_per_class", "eval.untrained"}
# These would make a row something other than its label says.
_FIXED = ("teacher.kind", "teacher.path", "teacher.generations", "data.train_on_val", "eval.ways")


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

    Tables share the runs in one workdir. Finished ones are skipped, and others resume.

    Args:
        names: such as "ier_table6", or "all".
        small: every run at the `small` scale, which is not comparable with the papers.
        dry_run: only plan; nothing is written or fetched.
        data: train only the rows on these data sets.
        overrides: config values for every run, as for `load_config`. A row's own come first.

    Returns:
        The tables as Markdown or, for a dry run, the plan as a shell script.
    """
    names = [names] if isinstance(names, str) else names
    known = {name: [name] for name in TABLES} | {"all": list(TABLES)}
    names = list(dict.fromkeys(each for name in names for each in choose("table", name, known)))
    work = _Reproduction(names, workdir, small, overrides or {}, data_dir)
    wanted = [data] if isinstance(data, str) else data or SIZES
    for name in wanted:
        choose("data set", name, SIZES)
    jobs = [job for run, job in work.jobs.items() if run.data in wanted]
    if not jobs:
        raise InputError(f"no row of {' or '.join(names)} is on {' or '.join(wanted)}.")
    return work.script(jobs) if dry_run else work.carry_out(jobs)


class _Reproduction:
    def __init__(
        self,
        names: Sequence[str],
        workdir: files.PathLike,
        small: bool,
        changes: Mapping[str, Any],
        data_dir: files.PathLike | None,
    ):
        if fixed := [key for key in _FIXED if key in changes]:
            raise InputError(f"the tables decide config.{fixed[0]}, so it cannot be changed here.")
        self._names, self._root, self._data_dir = names, files.local_path(workdir), data_dir
        self._small, self._changes = small, changes
        self._rows = [row for name in names for row in TABLES[name].rows]
        runs = (run for row in self._rows for run in row.run.lineage())  # Teachers come first.
        self.jobs = {run: Job(run, self._root, small, changes) for run in runs}
        self._missing: dict[str, str] = {}  # Why a data set cannot be used.
        self._results: dict[Run, Results | None] = {}
        for run, job in self.jobs.items():
            check_config(job.config)
            episode_protocol(job.config)
            ready = not run.teacher or self._results.get(run.teacher)
            if ready and (job.workdir / "config.json").exists():
                open_data(run.data, data_dir)  # Asking whether a run is finished fetches nothing.
                self._results[run] = finished_results(job.config, job.workdir, data_dir=data_dir)

    def script(self, jobs: Sequence[Job]) -> str:
        flags = [] if self._data_dir is None else [f"--data_dir={self._data_dir}"]
        lines, left = [], []
        for job in jobs:
            steps, images = job.cost()
            finished = self._results.get(job.run)
            left += [] if finished else [steps]
            state = ", finished" if finished else ""
            lines.append(f"# {job.workdir.name}: {steps:,} steps of {images:,} images{state}")
            lines.append(job.command(*flags))
        lines.append(f"# Runs: {len(jobs)}. Unfinished: {len(left)}, of {sum(left):,} steps.")
        return "\n".join(lines) + "\n"

    def carry_out(self, jobs: Sequence[Job]) -> str:
        jobs = self._with_data(jobs)
        files.make_folder(self._root)
        for number, job in enumerate(jobs, start=1):
            finished = self._results.get(job.run)
            _say(f"Run {number} of {len(jobs)}: {job.workdir}{' is finished' if finished else ''}")
            if not finished:
                self._results[job.run] = train(job.config, job.workdir, data_dir=self._data_dir)
            if any(row.run == job.run and row.split == "val" for row in self._rows):
                self._score_validation(job)
            text = self._write_tables()  # After every run, for whoever looks in or cuts it off.
        return text

    def _with_data(self, jobs: Sequence[Job]) -> list[Job]:
        """The jobs whose data can be had. The user hears of the others now, not hours later."""
        names = list(dict.fromkeys(job.run.data for job in jobs))
        for name in names:
            try:
                open_data(name, self._data_dir, fetch=True)
            except InputError as error:
                self._missing[name] = str(error)
        if len(self._missing) == len(names):
            raise InputError(self._missing[names[-1]])
        for name, reason in self._missing.items():
            _say(f"The rows on {name} stay empty: {reason}")
        return [job for job in jobs if job.run.data not in self._missing]

    def _score_validation(self, job: Job) -> None:
        if self._results.get(job.run) and not self._validation_results(job):
            keys = "shots", "queries", "episodes", "seed"
            evaluate(
                job.workdir,
                split="val",
                **{key: job.config.eval[key] for key in keys},
                output=job.workdir / "results_val.json",
                data_dir=self._data_dir,
            )

    def _validation_results(self, job: Job) -> Results | None:
        """Stored validation scores, if they are of the test scores' model and protocol."""
        test, val = self._results.get(job.run), read_results(job.workdir / "results_val.json")
        same = test and val and all(test[key] == val[key] for key in ("model", "protocol"))
        return val if same else None

    def _line(self, row: Row) -> tables.Line:
        job = self.jobs[row.run]
        results = (
            self._validation_results(job) if row.split == "val" else self._results.get(row.run)
        )
        caveats = ["small scale"] if self._small else []
        caveats += [f"{key} changed" for key in self._changes if key not in _HARMLESS]
        return tables.compare(row, results, caveats=caveats, run=job.workdir.name)

    def _write_tables(self) -> str:
        texts = []
        for name in self._names:
            title, rows = TABLES[name]
            lines = [self._line(row) for row in rows]
            absent = [data for data in self._missing if any(row.run.data == data for row in rows)]
            remarks = [f"There was no data for {', '.join(absent)}."] if absent else []
            texts.append(tables.markdown(title, lines, remarks))
            stem = self._root / f"{name}{'_small' if self._small else ''}"
            tables.write_table(stem, texts[-1], lines)
        return "\n".join(texts)


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
