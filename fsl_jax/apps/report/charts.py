"""Draws the report's charts, and returns each as the URL of a picture."""

import io
from collections.abc import Iterable, Sequence
from typing import Any

from matplotlib.figure import Figure

from fsl_jax.apps import page

# Colour-blind readers can tell these apart. They are Okabe and Ito's palette.
_COLOURS = "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#999999"


def colour(number: int) -> str:
    return _COLOURS[number % len(_COLOURS)]


def lines(title: str, x_label: str, series: Iterable[Sequence[tuple[Any, ...]]]) -> str:
    """A series is a list of (x, y) or (x, y, error). An empty one still takes up its colour."""
    axes = Figure((3.6, 2.6), layout="constrained").subplots()
    for number, points in enumerate(series):
        if points:
            style: Any = {"color": colour(number), "marker": "o" if len(points) < 30 else ""}
            columns: Any = zip(*points, strict=True)
            axes.errorbar(*columns, linewidth=1.2, markersize=3, **style)
    axes.set(title=title, xlabel=x_label)
    axes.locator_params("x", integer=True, nbins=6)
    axes.spines[["top", "right"]].set_visible(False)
    return _png(axes)


def scatter(groups: Iterable[Any]) -> str:
    """Each group is an array [N, 2] of points."""
    axes = Figure((4.2, 4.2), layout="constrained").subplots()
    for number, points in enumerate(groups):
        axes.scatter(points[:, 0], points[:, 1], 8, colour(number), linewidths=0)
    axes.axis("off")
    return _png(axes)


def _png(axes: Any) -> str:
    axes.figure.savefig(content := io.BytesIO(), format="png", dpi=160)
    return page.data_url(content.getvalue(), "png")
