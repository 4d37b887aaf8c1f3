"""Writes every episode with every answer, so that another method can be paired with ours."""

import io
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from fsl_jax import outputs
from fsl_jax.data.split import Split
from fsl_jax.evaluation.episodes import classes_of
from fsl_jax.evaluation.scoring import Outcome

Answers = dict[str, dict[str, np.ndarray]]  # Each source's arrays, by name.


def arrays_of(
    outcomes: Iterable[Outcome], split: Split, rows: np.ndarray | None = None
) -> dict[str, np.ndarray]:
    """The arrays that docs/comparing.md describes. `rows` gives the split's rows other numbers."""
    arrays = {"classes": np.array(split.classes)}
    for each in outcomes:
        task = f"{each.shots}shot" if each.shots else "uneven"
        task += "" if each.balanced else "_unbalanced"
        for name, drawn in ("support", each.support), ("query", each.query):
            arrays[f"{task}/{name}"] = drawn if rows is None else rows[drawn]
            arrays[f"{task}/{name}_labels"] = classes_of(split, drawn).astype(np.int32)
        arrays[f"{task}/{each.classifier}/predicted"] = each.predicted
        arrays[f"{task}/{each.classifier}/accuracy"] = each.accuracies
    return arrays


def write_answers(path: Path, by_source: Answers) -> None:
    """With several sources, each array's name starts with that of its source."""
    named: Any = {
        f"{source}/{name}" if len(by_source) > 1 else name: array
        for source, arrays in by_source.items()
        for name, array in arrays.items()
    }
    np.savez(content := io.BytesIO(), **named)
    outputs.write(path, content.getvalue())
