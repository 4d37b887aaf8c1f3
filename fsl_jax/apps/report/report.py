"""One HTML page about some runs."""

import dataclasses
import itertools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from fsl_jax import devices, files, outputs
from fsl_jax.apps import page
from fsl_jax.apps.page import Html, tag
from fsl_jax.apps.report import charts
from fsl_jax.apps.report.analysis import Study
from fsl_jax.apps.report.charts import Series
from fsl_jax.apps.report.matching import published_rows
from fsl_jax.apps.train.scores import episode_protocol
from fsl_jax.errors import InputError
from fsl_jax.evaluation.encoder import Encoder
from fsl_jax.evaluation.protocol import WholeSplit
from fsl_jax.evaluation.results import Results, read_results, result_key
from fsl_jax.evaluation.scoring import mean_and_interval
from fsl_jax.models.model import Model
from fsl_jax.training.logs import read_metrics
from fsl_jax.training.recipe import count_steps
from fsl_jax.training.saved import load_model
from fsl_jax.training.workdir import read_record

_NOT_CURVES = "step", "data_wait"


@dataclasses.dataclass(frozen=True)
class _Run:
    name: str
    config: dict[str, Any]
    metrics: list[dict[str, float]]
    results: Results | None
    study: Study | str  # Or why there is none.


def report(
    workdirs: files.PathLike | Sequence[files.PathLike],
    output: files.PathLike,
    *,
    episodes: int = 600,
    data_dir: files.PathLike | None = None,
) -> None:
    """Writes a page that needs no other file. Finished runs are scored on `episodes` for it."""
    listed = [workdirs] if isinstance(workdirs, str | os.PathLike) else workdirs
    folders, target = [files.any_path(each) for each in listed], files.any_path(output)
    if not folders or target.is_dir() or target.suffix.lower() not in (".html", ".htm"):
        raise InputError("give at least one workdir, and an output that ends in .html.")
    if not isinstance(episodes, int) or not 2 <= episodes <= 100_000:
        raise InputError(f"episodes must be from 2 to 100,000, not {episodes!r}.")
    for folder in folders:
        if not (folder / "config.json").is_file():
            raise InputError(f"{folder} is not a workdir: it has no config.json.")
    outputs.check(target)
    devices.keep_compiled()
    unique = len({folder.name for folder in folders} - {""}) == len(folders)
    runs = [_read(f, f.name if unique else str(f), episodes, data_dir) for f in folders]
    outputs.write(target, page.document("fsl_jax report", _sections(runs, episodes)))


def _read(folder: Path, name: str, episodes: int, data_dir: files.PathLike | None) -> _Run:
    config = read_record(folder)
    metrics = read_metrics(folder) if (folder / "metrics.jsonl").exists() else []
    study: Study | str
    results = None
    try:
        model = _finished_model(folder, config)
        results = _own_results(folder, config, model)
        study = Study(model, config, episodes, data_dir)
    except InputError as error:
        study = str(error)
    return _Run(name, config, metrics, results, study)


def _finished_model(folder: Path, config: dict[str, Any]) -> Model:
    """A run that is being made longer still holds the model, and the scores, of its earlier end."""
    model, images = load_model(folder), config.get("training_images")  # 0.2.0 did not record it.
    if images and model.origin["step"] != count_steps(config, images):
        raise InputError(f"the run in {folder} has not finished. Run its train command again.")
    return model


def _own_results(folder: Path, config: dict[str, Any], model: Model) -> Results | None:
    """Those that `train` would write. `evaluate --output` may have put others in their place."""
    # Which of the two a run is scored by depends on its data, which may be gone.
    protocols = episode_protocol(ConfigDict(config)), WholeSplit()
    keys = (result_key(Encoder((model,)), model.origin["data"], "test", each) for each in protocols)
    return next(filter(None, (read_results(folder / "results.json", key) for key in keys)), None)


def _sections(runs: Sequence[_Run], episodes: int) -> Iterator[Html]:
    key = charts.legend([run.name for run in runs])
    yield tag("h2", "Scores")
    yield tag("p", "Accuracy on the test classes in percent, with 95% intervals over episodes.")
    yield page.table(("Run", "Data", "Task", "Ours", "Paper's", "Note"), _scores(runs))
    studied = [(n, run, run.study) for n, run in enumerate(runs) if isinstance(run.study, Study)]
    if differences := list(_differences([(run.name, study) for _, run, study in studied])):
        yield tag("h2", "Paired differences")
        yield tag(
            "p", f"On the same {episodes:,} episodes. Intervals omit the spread between seeds."
        )
        yield page.table(("Runs", "Shots", "Difference"), differences)
    yield from (tag("h2", "Learning curves"), key, page.row(_curves(runs)))
    if studied:
        series = [Series(number, *study.by_shots()) for number, _, study in studied]
        yield from (
            tag("h2", "Accuracy against shots"),
            key,
            charts.lines("accuracy, %", "shots", series),
        )
    for run in runs:
        yield tag("h2", run.name)
        if isinstance(run.study, Study):
            yield from run.study.sections()
        else:
            yield tag("p", f"No more can be shown: {run.study}")


def _scores(runs: Sequence[_Run]) -> Iterator[list[str]]:
    for run in runs:
        if not run.results:
            yield [
                run.name,
                Path(run.config["data"]["name"]).name,
                "",
                "",
                "",
                "no test scores by its own protocol",
            ]
            continue
        data, (rows, changes) = run.results["data"], published_rows(run.config)
        changes += [] if data["complete"] else ["incomplete data"]
        for score in run.results["scores"]:
            measure = f"{score['shots']}-shot" if score["shots"] else score["source"]
            value = "error" if "error" in score else "accuracy"
            row = rows.get("error rate" if value == "error" else measure)
            task = f"{score['ways']}-way {measure}" if score["shots"] else value
            theirs = " ± ".join(filter(None, (row.paper, row.paper_ci95))) if row else ""
            notes = (
                [f"not comparable: {', '.join(changes)}"]
                if changes and (row or not data["complete"])
                else []
            )
            notes += ["trained on some of these classes"] * bool(
                data["classes_seen_in_training"] and score["episodes"]
            )
            notes += ["overlap with the training classes is unknown"] * (
                data["classes_seen_in_training"] is None
            )
            ours = _figure(score[value], score["ci95"])
            yield [run.name, Path(score["source"]).name, task, ours, theirs, "; ".join(notes)]


def _differences(studies: Sequence[tuple[str, Study]]) -> Iterator[list[Any]]:
    for (first, one), (second, other) in itertools.combinations(studies, 2):
        if one.episodes_key == other.episodes_key:
            for shots in sorted(one.outcomes.keys() & other.outcomes.keys() & {1, 5}):
                each = other.outcomes[shots].accuracies - one.outcomes[shots].accuracies
                yield [f"{second} − {first}", shots, _figure(*mean_and_interval(each), sign="+")]


def _curves(runs: Sequence[_Run]) -> Iterator[Html]:
    names = dict.fromkeys(name for run in runs for line in run.metrics for name in line)
    for name in sorted(names.keys() - set(_NOT_CURVES), key=lambda name: (name != "loss", name)):
        logged = ([line for line in run.metrics if name in line] for run in runs)
        series = [
            Series(number, [line["step"] for line in own], [line[name] for line in own])
            for number, own in enumerate(logged)
        ]
        yield charts.lines(name, "step", series)


def _figure(mean: float, ci95: float | None, sign: str = "") -> str:
    return f"{mean:{sign}.2f}" + ("" if ci95 is None else f" ± {ci95:.2f}")
