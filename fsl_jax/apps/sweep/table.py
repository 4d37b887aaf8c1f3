"""A sweep's scores over seeds, as Markdown, CSV and LaTeX."""

import re
import statistics
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fsl_jax.apps.reproduce import tables
from fsl_jax.apps.reproduce.tables import Line, measured, with_interval
from fsl_jax.evaluation.results import Results, key_of
from fsl_jax.evaluation.scoring import mean_and_interval

_ABOUT = (
    "Test scores in percent: the mean ± the standard deviation over seeds. A difference is from "
    "the first row, paired by seed on the same episodes, with its 95% interval over seeds."
)
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "±": r"$\pm$"}
_LATEX |= {sign: f"\\{sign}" for sign in "&%$#_{}"} | {"[": "{[}", "*": "{*}"}


class Run(NamedTuple):
    row: str
    seed: int
    results: Results | None
    diverged: bool


def summarise(runs: Sequence[Run]) -> list[Line]:
    """A line for each row and measure. A row without scores has one line, with no measure."""
    first = {run.seed: run.results for run in runs if run.row == runs[0].row and run.results}
    lines = []
    for row in dict.fromkeys(run.row for run in runs):
        done = {run.seed: run.results for run in runs if run.row == row and run.results}
        paired = [(x, first[s]) for s, x in done.items() if _are_paired(x, first.get(s))]
        pairs = [(_figures(a), _figures(b)) for a, b in paired if row != runs[0].row]
        for measure in _figures(next(iter(done.values()))) if done else [""]:
            values = [_figures(each)[measure] for each in done.values()]
            gains = [a[measure] - b[measure] for a, b in pairs if measure in b]
            gain = mean_and_interval(np.array(gains)) if gains else (None, None)
            figures = {
                "mean": statistics.fmean(values) if values else None,
                "std": statistics.stdev(values) if len(values) > 1 else None,
                "difference": gain[0],
                "difference_ci95": gain[1],
            }
            lines.append(
                {"row": row, "measure": measure, "seeds": len(values)}
                | {key: None if x is None else round(x, 2) for key, x in figures.items()}
                | {"diverged": sum(run.diverged for run in runs if run.row == row)}
            )
    return lines


def caption(runs: Sequence[Run], overrides: Mapping[str, Any]) -> str:
    """What the cells mean, and what the rows' names leave out."""
    done, sentences = [run.results for run in runs if run.results], [_ABOUT]
    if counts := sorted({n for x in done for score in x["scores"] if (n := score.get("episodes"))}):
        sentences.append(f"A run is scored on {' or '.join(f'{n:,}' for n in counts)} episodes.")
    if overrides:
        sentences.append(f"Every run has {', '.join(f'{k}={v}' for k, v in overrides.items())}.")
    if not all(results["data"]["complete"] for results in done):
        sentences.append("The data is incomplete, so the scores are not comparable with papers.")
    return " ".join(" ".join(sentences).split())


def markdown(lines: Sequence[Line], caption: str) -> str:
    def escape(text: str) -> str:
        return re.sub(r"[\\|*<\[`&]", r"\\\g<0>", text)

    head, *rows = _cells(lines, escape)
    table = [head, ["---", *["---:"] * (len(head) - 1)], *rows]
    return "\n".join([escape(caption), "", *(f"| {' | '.join(row)} |" for row in table), ""])


def latex(lines: Sequence[Line], caption: str) -> str:
    """A `tabular` that needs no package, with the caption as a comment."""
    cells = _cells(lines, lambda text: "".join(_LATEX.get(sign, sign) for sign in text))
    head, *rows = (" & ".join(row) + r" \\" for row in cells)
    begin = f"% {caption}\n" + rf"\begin{{tabular}}{{l{'r' * (len(cells[0]) - 1)}}}"
    return "\n".join([begin, r"\hline", head, r"\hline", *rows, r"\hline", r"\end{tabular}", ""])


def write(stem: Path, lines: Sequence[Line], caption: str, *, keep: bool) -> None:
    """With `keep`, earlier files that differ are renamed first."""
    tables.write(stem, lines, keep=keep, md=markdown(lines, caption), tex=latex(lines, caption))


def _figures(results: Results) -> dict[str, float]:
    return {measure: value for measure, (value, _) in map(measured, results["scores"])}


def _are_paired(one: Results, other: Results | None) -> bool:
    """Whether both were scored on the same episodes."""

    def episodes(results: Results) -> tuple[Any, ...]:
        key = key_of(results)
        return key.data, [key.protocol.get(x) for x in ("ways", "queries", "episodes", "seed")]

    return other is not None and episodes(one) == episodes(other)


def _cells(lines: Sequence[Line], escape: Callable[[str], str]) -> list[list[str]]:
    measures = list(dict.fromkeys(line["measure"] for line in lines if line["measure"]))
    table = [["Row", "Seeds", *(x for measure in measures for x in (measure, "Difference"))]]
    for row in dict.fromkeys(line["row"] for line in lines):
        own = {line["measure"]: line for line in lines if line["row"] == row}
        seeds, diverged = (next(iter(own.values()))[key] for key in ("seeds", "diverged"))
        table.append([row, f"{seeds}{f', {diverged} diverged' * bool(diverged)}"])
        for line in (own.get(measure, {}) for measure in measures):
            table[-1].append(with_interval(line.get("mean"), line.get("std")))
            table[-1].append(
                with_interval(line.get("difference"), line.get("difference_ci95"), "+")
            )
    return [[escape(" ".join(cell.split())) for cell in row] for row in table]
