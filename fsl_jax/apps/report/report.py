"""Reads some runs, and writes one HTML page about them."""

import dataclasses
import itertools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from fsl_jax import devices, files, outputs
from fsl_jax.apps import page
from fsl_jax.apps.report import charts
from fsl_jax.apps.report.analysis import ModelAnalysis
from fsl_jax.apps.report.matching import published_rows
from fsl_jax.apps.reproduce.tables import measured, with_interval
from fsl_jax.config import flatten
from fsl_jax.errors import InputError
from fsl_jax.evaluation.encoder import Encoder
from fsl_jax.evaluation.protocol import WholeSplit, episode_protocol
from fsl_jax.evaluation.results import Results, read_results, result_key
from fsl_jax.evaluation.scoring import mean_and_interval
from fsl_jax.keys import Trait, keys_with
from fsl_jax.models.model import Model
from fsl_jax.training.logs import read_metrics
from fsl_jax.training.recipe import count_steps
from fsl_jax.training.saved import load_model
from fsl_jax.training.workdir import RECORDS, read_record


@dataclasses.dataclass
class _Run:
    name: str
    config: dict[str, Any]
    metrics: list[dict[str, float]]
    results: Results | None = None
    analysis: ModelAnalysis | None = None
    problem: str = ""  # It says why there is no analysis.
    stage: int = 0  # How many frozen teachers came before it.


def report(
    workdirs: files.PathLike | Sequence[files.PathLike],
    output: files.PathLike,
    *,
    episodes: int | None = None,
    data_dir: files.PathLike | None = None,
) -> None:
    """Writes a page that needs no other file. It scores each finished run on `episodes`.

    By default, that is the fewest that any of the runs was scored on.
    """
    listed = [workdirs] if isinstance(workdirs, str | os.PathLike) else workdirs
    folders, target = [files.any_path(each) for each in listed], files.any_path(output)
    if not folders or target.is_dir() or target.suffix.lower() not in (".html", ".htm"):
        raise InputError("give at least one workdir, and an output that ends in .html.")
    for folder in folders:
        if not (folder / "config.json").is_file():
            raise InputError(f"{folder} is not a workdir of `train`: it has no config.json.")
    if episodes is None:
        episodes = max(min(read_record(each)["eval"]["episodes"] or 600 for each in folders), 2)
    elif not isinstance(episodes, int) or not 2 <= episodes <= 100_000:
        raise InputError(f"episodes must be from 2 to 100,000, not {episodes!r}.")
    outputs.check(target)
    devices.keep_compiled()
    runs = [_read_run(folder, name, episodes, data_dir) for folder, name in _named_stages(folders)]
    groups = _by_seed(runs)
    content = page.render(
        "report.html",
        runs=runs,
        episodes=episodes,
        colour=charts.colour,
        scores=[[run.name, *cells] for run in runs for cells in _score_rows(run, episodes)],
        over_seeds=list(_over_seeds(groups)),
        differences=list(_paired_differences(groups)),
        curves=dict(_learning_curves(runs)),
        by_shots=_accuracy_against_shots(runs),
    )
    outputs.write(target, content)


def _named_stages(folders: Sequence[Path]) -> Iterator[tuple[Path, str]]:
    """Each workdir and its name, after those of its earlier stages."""
    names_differ = len({folder.name for folder in folders} - {""}) == len(folders)
    for folder in folders:
        name = folder.name if names_differ else str(folder)
        for number in sorted(filter(str.isdigit, files.names_in(folder / "stages")), key=int):
            stage = folder / "stages" / number
            if stage not in folders and (stage / "config.json").is_file():
                yield stage, f"{name}, stage {number}"
        yield folder, name


def _by_seed(runs: Sequence[_Run]) -> list[dict[int, _Run]]:
    """The scored runs, in groups that differ only by their seed."""
    groups: dict[str, dict[int, _Run]] = {}
    ignored = keys_with(Trait.COMPARABLE | Trait.PER_HOST) - {"dtype", "eval.seed"}
    for run in (run for run in runs if run.analysis):
        settings = {k: v for k, v in flatten(run.config).items() if k.split(".")[0] not in RECORDS}
        alike = repr([run.stage, *sorted(x for x in settings.items() if x[0] not in ignored)])
        while run.config["seed"] in groups.setdefault(alike, {}):  # A repeat is not another seed.
            alike += " again"
        groups[alike][run.config["seed"]] = run
    return list(groups.values())


def _name_of(group: dict[int, _Run]) -> str:
    first, *others = group.values()
    more = f" and {len(others)} more seed{'s' * (len(others) > 1)}"
    return first.name + more * bool(others)


def _accuracies(run: _Run) -> dict[int, np.ndarray]:
    scored = run.analysis.accuracies if run.analysis else {}
    return {shots: scored[shots] for shots in (1, 5) if shots in scored}


def _over_seeds(groups: Sequence[dict[int, _Run]]) -> Iterator[list[Any]]:
    for group in (group for group in groups if len(group) > 1):
        for shots in _accuracies(next(iter(group.values()))):
            means = [_accuracies(run)[shots].mean() for run in group.values()]
            yield [_name_of(group), shots, f"{np.mean(means):.2f} ± {np.std(means, ddof=1):.2f}"]


def _read_run(folder: Path, name: str, episodes: int, data_dir: files.PathLike | None) -> _Run:
    config = read_record(folder)
    run = _Run(name, config, read_metrics(folder) if (folder / "metrics.jsonl").exists() else [])
    try:
        model, images = load_model(folder), config["training_images"]
        # A run that is being made longer still holds the model and the scores of its earlier end.
        if images and model.origin["step"] != count_steps(config, images):
            raise InputError(f"the run in {folder} has not finished. Run its train command again.")
        run.stage = model.origin["generation"]
        run.results = _test_results(folder, config, model)
        run.analysis = ModelAnalysis(model, config, episodes, data_dir)
    except InputError as error:
        run.problem = str(error)
    return run


def _test_results(folder: Path, config: dict[str, Any], model: Model) -> Results | None:
    """The results that `train` wrote, unless `evaluate` has since put others in their place."""
    # Which of the two protocols scores a run depends on its data, which may be gone.
    protocols = episode_protocol(ConfigDict(config)), WholeSplit()
    keys = (result_key(Encoder((model,)), model.origin["data"], "test", each) for each in protocols)
    return next(filter(None, (read_results(folder / "results.json", key) for key in keys)), None)


def _score_rows(run: _Run, episodes: int) -> Iterator[list[str]]:
    """For each score: its data, its task, our figure, the paper's figure, and any warnings."""
    if not run.results:
        name = Path(run.config["data"]["name"]).name
        yield [name, "", "", "", "no test scores by its own protocol"]
        return
    data, (rows, changes) = run.results["data"], published_rows(run.config)
    changes += [] if data["complete"] else ["incomplete data"]
    for score in run.results["scores"]:
        measure, ours = measured(score)
        row, value = rows.get(measure), "error" if "error" in score else "accuracy"
        task = f"{score['ways']}-way {measure}" if score["shots"] else value
        published = " ± ".join(filter(None, (row.paper, row.paper_ci95))) if row else ""
        notes = []
        differs = score["episodes"] not in (None, episodes)
        if differs and run.analysis and score["shots"] in run.analysis.accuracies:
            ours = mean_and_interval(run.analysis.accuracies[score["shots"]])
        elif differs:
            notes.append(f"on {score['episodes']:,} episodes")
        if changes and (row or not data["complete"]):
            notes.append(f"not comparable: {', '.join(changes)}")
        if data["classes_seen_in_training"] is None:
            notes.append("overlap with the training classes is unknown")
        elif data["classes_seen_in_training"] and score["episodes"]:
            notes.append("trained on some of these classes")
        yield [Path(score["source"]).name, task, with_interval(*ours), published, "; ".join(notes)]


def _paired_differences(groups: Sequence[dict[int, _Run]]) -> Iterator[list[Any]]:
    """An episode's accuracy is first averaged over a group's seeds."""
    for pair in itertools.combinations(groups, 2):
        first, second = (next(iter(group.values())) for group in pair)
        if len({run.analysis and run.analysis.episodes_key for run in (first, second)}) > 1:
            continue
        title = f"{_name_of(pair[1])} − {_name_of(pair[0])}"
        for shots in sorted(_accuracies(first).keys() & _accuracies(second).keys()):
            a, b = (np.mean([_accuracies(x)[shots] for x in each.values()], 0) for each in pair)
            mean, ci95 = mean_and_interval(b - a)
            yield [title, shots, f"{mean:+.2f} ± {ci95:.2f}"]


def _learning_curves(runs: Sequence[_Run]) -> Iterator[tuple[str, str]]:
    names = {name for run in runs for line in run.metrics for name in line} - {"step", "data_wait"}
    for name in sorted(names, key=lambda name: (name != "loss", name)):
        series = ([(x["step"], x[name]) for x in run.metrics if name in x] for run in runs)
        yield name, charts.lines(name, "step", series)


def _accuracy_against_shots(runs: Sequence[_Run]) -> str | None:
    scored = (run.analysis.accuracies if run.analysis else {} for run in runs)
    series = [[(shots, *mean_and_interval(x)) for shots, x in each.items()] for each in scored]
    return charts.lines("accuracy, %", "shots", series) if any(series) else None
