"""Results as the commands print them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from fsl_jax.errors import some

if TYPE_CHECKING:  # Importing it takes JAX, which `--help` does without.
    from fsl_jax.evaluation.results import Results


def format_results(results: Results) -> str:
    supervised = results["protocol"]["task"] == "supervised"
    lines = _error_rate(results) if supervised else _few_shot(results)
    return "\n".join([*lines, *_caveats(results)])


def format_table(listed: list[Results]) -> str:
    """A row for each data set and a column for each score, and then each one's caveats."""
    cells: dict[str, dict[str, str]] = {}
    caveats: dict[str, list[str]] = {}
    for results in listed:
        rows: list[Any] = results["scores"] + results.get("transductive", [])
        for row in rows:
            task = f"{row['ways']}-way {row['shots']}-shot" if row["shots"] else "accuracy"
            names = [row["classifier"]] * (len({each["classifier"] for each in rows}) > 1)
            kind = {True: ["transductive"], False: ["transductive, unbalanced"], None: []}
            column = ", ".join([*names, task, *kind[row.get("balanced")]])
            split = results["data"]["split"] + " (synthetic)" * results["data"]["synthetic"]
            about = {"Split": split, "Episodes": str(row["episodes"] or "")}
            cells.setdefault(row["source"], about)[column] = _percent(row)
        for line in _caveats(results):
            caveats.setdefault(line, []).append(results["data"]["name"])
    columns = list(dict.fromkeys(column for row in cells.values() for column in row))
    table = [
        ["Data", *columns],
        *([name, *(x.get(c, "") for c in columns)] for name, x in cells.items()),
    ]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in table]
    return "\n".join([*lines, *(f"{', '.join(names)}: {line}" for line, names in caveats.items())])


def format_confusions(confusions: dict[str, dict[str | None, int]], classes: list[str]) -> str:
    """Each true class's accuracy, and the wrong answers that it was given most."""
    if not confusions:
        return "The truth labels only photos of the support, so there is no accuracy to measure."
    lines, right, total, width = [], 0, 0, max(map(len, confusions))
    for true, answers in confusions.items():
        wanted = true if true in classes else None  # A stranger is right to get no label.
        hits, count = answers.get(wanted, 0), sum(answers.values())
        wrong = [f"{name or 'no label'} ({n:,})" for name, n in answers.items() if name != wanted]
        notes = [] if wanted else ["not one of the classes"]
        notes += [f"taken for {', '.join(wrong[:5])}{', …' * (len(wrong) > 5)}"] if wrong else []
        lines.append(
            f"  {true:{width}}  {hits / count:6.1%} of {count:<5,} {'; '.join(notes)}".rstrip()
        )
        right, total = right + hits, total + count
    return "\n".join([f"Accuracy on {total:,} images with a truth: {right / total:.1%}", *lines])


def _error_rate(results: Results) -> list[str]:
    data, (row,) = results["data"], results["scores"]
    return [
        f"Error rate on {data['images']:,} {data['split']} images of {data['name']}, "
        f"after {results['model']['step']} steps: {_percent(row, 'error')}"
    ]


def _few_shot(results: Results) -> list[str]:
    data, protocol = results["data"], results["protocol"]
    seen, step = data["classes_seen_in_training"], results["model"] and results["model"]["step"]
    kind = " (synthetic)" if data["synthetic"] else ""
    split = "" if data["split"] == "all" else f"{data['split']} "
    lines = [
        f"Accuracy on {data['classes']} {'unseen ' if seen == 0 else ''}{split}classes of "
        f"{data['name']}{kind}, {'' if step is None else f'after {step} steps, '}"
        f"over {protocol['episodes']} episodes:"
    ]
    for place, row in enumerate(results["scores"]):
        score = _percent(row)
        if "untrained" in results:
            score = f"{_percent(results['untrained'][place])} before training, {score} after"
        lines.append(_line(results, row, score))
    if "transductive" in results:
        lines.append("Transductive, so not comparable with scores that take one query at a time:")
        for row in results["transductive"]:
            queries = "balanced" if row["balanced"] else "unbalanced"
            lines.append(_line(results, row, f"{_percent(row)} with {queries} queries"))
    return lines


def _caveats(results: Results) -> Iterator[str]:
    data, protocol, model = results["data"], results["protocol"], results["model"]
    if copies := protocol.get("support_copies"):
        yield f"Each support image is replaced by {copies} augmented copies."
    departures = [f"{key} = {x}" for key, x in protocol.items() if key in ("centre", "views")]
    if departures := departures + ["an ensemble"] * ("ensemble_with" in (model or ())):
        yield f"Not the papers' protocol: {', '.join(departures)}."
    if protocol["task"] == "few_shot":
        if seen := data["classes_seen_in_training"]:
            yield f"Not a few-shot score: the model was trained on {seen} of these classes."
        if model and not data.get("overlap_known", True):
            yield (
                "The model has no record of all that it learnt from, so its overlap with these "
                "classes is unknown."
            )
    if left_out := data.get("classes_left_out"):
        yield f"Left out, with too few images: {some(left_out)}."
    if model and "val" in model["splits"]:
        yield "Trained on train + val classes: compare only with scores marked so."
    if not data["complete"]:
        yield f"Not comparable with published scores: this copy of {data['name']} lacks images."


def _line(results: Results, row: Any, score: str) -> str:
    """Names the source and the classifier, unless all rows have the usual one."""
    rows: list[Any] = results["scores"] + results.get("transductive", [])
    names = []
    for key, usual in ("source", results["data"]["name"]), ("classifier", "logistic_regression"):
        if any(each[key] != usual for each in rows):
            names.append(row[key].ljust(max(len(each[key]) for each in rows)))
    task = f"{row['ways']}-way {row['shots']}-shot" if row["ways"] else "uneven episodes"
    return "  ".join(["", *names, task, score])


def _percent(row: Any, key: str = "accuracy") -> str:
    interval = "" if row["ci95"] is None else f" ± {row['ci95']:.2f}"
    return f"{row[key]:.2f}%{interval}"
