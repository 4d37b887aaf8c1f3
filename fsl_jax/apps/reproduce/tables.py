"""Sets our figures beside a paper's, as Markdown and as CSV."""

import csv
import io
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fsl_jax import files, outputs
from fsl_jax.apps.reproduce.papers import Row
from fsl_jax.data.formats.label_csv import as_text
from fsl_jax.evaluation.results import Results
from fsl_jax.evaluation.scoring import Score

Line = dict[str, Any]  # This is a line of the CSV file, in which None is an empty cell.


def compare(row: Row, results: Results | None, *, caveats: Sequence[str]) -> Line:
    """The line for `row`. Without `results`, our figures are left empty."""
    figures = dict(map(measured, results["scores"])) if results else {}
    if figures:
        figures["mean"] = statistics.fmean(value for value, _ in figures.values()), None
    ours, ci95 = figures.get(row.measure, (None, None))
    if results and not results["data"]["complete"]:
        caveats = [*caveats, "incomplete data"]
    paper = float(row.paper) if row.paper else None
    ours = None if ours is None else round(ours, 2)
    return {
        "method": row.label,
        "data": row.run.data,
        "split": row.split,
        "measure": row.measure,
        "paper": paper,
        "paper_ci95": float(row.paper_ci95) if row.paper_ci95 else None,
        "ours": ours,
        "ci95": None if ci95 is None else round(ci95, 2),
        "difference": None if ours is None or paper is None else round(ours - paper, 2),
        "note": f"not comparable with the paper: {', '.join(caveats)}" if caveats else None,
    }


def measured(score: Score) -> tuple[str, tuple[Any, Any]]:
    """A score's measure, as a `Row` names it, and its value and interval."""
    if "error" in score:
        return "error rate", (score["error"], score["ci95"])
    measure = f"{score['shots']}-shot" if score["shots"] else score["source"]
    return measure, (score["accuracy"], score["ci95"])


def with_interval(value: float | None, ci95: float | None, sign: str = "") -> str:
    parts = ((value, sign), (ci95, ""))
    return " ± ".join(f"{number:{plus}.2f}" for number, plus in parts if number is not None)


def markdown(title: str, lines: Sequence[Line]) -> str:
    cells = [
        ["Method", "Data", "Split", "Measure", "Paper", "Ours", "Difference", "Note"],
        ["---"] * 4 + ["---:"] * 3 + ["---"],
    ]
    for line in lines:
        names = [line[key] for key in ("method", "data", "split", "measure")]
        paper = with_interval(line["paper"], line["paper_ci95"])
        ours = with_interval(line["ours"], line["ci95"])
        difference = with_interval(line["difference"], None, "+")
        cells.append([*names, paper, ours, difference, line["note"] or ""])
    table = "\n".join(f"| {' | '.join(row)} |" for row in cells)
    about = "In percent, with 95% intervals. Ours is empty where the row has not been run."
    return "\n\n".join([f"# {title}", about, table]) + "\n"


def write(stem: Path, lines: Sequence[Line], *, keep: bool, **texts: str) -> None:
    """Writes STEM.csv, and each text by its suffix. With `keep`, earlier files are renamed."""
    writer = csv.DictWriter(table := io.StringIO(), lines[0])
    writer.writeheader()
    for line in lines:
        writer.writerow({key: as_text(x) if isinstance(x, str) else x for key, x in line.items()})
    for suffix, text in (texts | {"csv": table.getvalue()}).items():
        (outputs.write if keep else files.write)(stem.with_suffix(f".{suffix}"), text.encode())
