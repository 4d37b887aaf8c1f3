"""Our figures beside a paper's, as Markdown and as CSV."""

import csv
import io
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from fsl_jax import files, outputs
from fsl_jax.apps.reproduce.papers import Row
from fsl_jax.evaluation.results import Results

Line = dict[str, Any]  # A line of the CSV file. None is an empty cell.


def compare(row: Row, results: Results | None, *, caveats: Sequence[str]) -> Line:
    """The line of `row`, without our figures if it has no results."""
    ours, ci95 = _measure(row.measure, results["scores"]) if results else (None, None)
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


def _measure(measure: str, scores: list[dict[str, Any]]) -> tuple[float | None, float | None]:
    if measure == "mean":
        return statistics.fmean(score["accuracy"] for score in scores), None
    for score in scores:
        if measure == "error rate":
            return score["error"], score["ci95"]
        if measure in (f"{score['shots']}-shot", score["source"]):
            return score["accuracy"], score["ci95"]
    return None, None


def markdown(title: str, lines: Sequence[Line]) -> str:
    def figure(line: Mapping[str, Any], value: str, interval: str) -> str:
        return " ± ".join(f"{line[key]:.2f}" for key in (value, interval) if line[key] is not None)

    cells = [
        ["Method", "Data", "Split", "Measure", "Paper", "Ours", "Difference", "Note"],
        ["---"] * 4 + ["---:"] * 3 + ["---"],
    ]
    for line in lines:
        names = [line[key] for key in ("method", "data", "split", "measure")]
        figures = figure(line, "paper", "paper_ci95"), figure(line, "ours", "ci95")
        difference = "" if line["difference"] is None else f"{line['difference']:+.2f}"
        cells.append([*names, *figures, difference, line["note"] or ""])
    table = "\n".join(f"| {' | '.join(row)} |" for row in cells)
    about = "In percent, with 95% intervals. Ours is empty where the row has not been run."
    return "\n\n".join([f"# {title}", about, table]) + "\n"


def write_table(stem: Path, text: str, lines: Sequence[Line], *, keep: bool) -> None:
    """Writes `text` to STEM.md and `lines` to STEM.csv. It may `keep` earlier ones beside them."""
    writer = csv.DictWriter(table := io.StringIO(), lines[0])
    writer.writeheader()
    writer.writerows(lines)
    write = outputs.write if keep else files.write
    write(stem.with_suffix(".md"), text.encode())
    write(stem.with_suffix(".csv"), table.getvalue().encode())
