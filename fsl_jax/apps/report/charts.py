"""Charts. Their legends are HTML, which any script's names can be shown in."""

import io
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from matplotlib.figure import Figure

from fsl_jax.apps import page
from fsl_jax.apps.page import Html, tag

# Okabe and Ito's, which colour-blind readers can tell apart.
_COLOURS = "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#999999"


class Series(NamedTuple):
    number: int  # Its place in the legend.
    x: Any
    y: Any
    error: Any = None


def colour(number: int) -> str:
    return _COLOURS[number % len(_COLOURS)]


def legend(names: Sequence[str]) -> Html:
    marks = (tag("span", "■ ", style=f"color: {colour(n)}") for n in range(len(names)))
    return page.row(tag("div", mark, name) for mark, name in zip(marks, names, strict=True))


def lines(title: str, x_label: str, series: Iterable[Series]) -> Html:
    figure = Figure((3.6, 2.6), layout="constrained")
    axes = figure.subplots()
    for number, x, y, error in series:
        marker = "o" if len(x) < 30 else ""
        axes.errorbar(x, y, error, color=colour(number), linewidth=1.2, marker=marker, markersize=3)
    axes.set(title=title, xlabel=x_label)
    axes.locator_params("x", integer=True, nbins=6)
    axes.spines[["top", "right"]].set_visible(False)
    return _embedded(figure, title)


def points(title: str, series: Iterable[Series]) -> Html:
    figure = Figure((4.2, 4.2), layout="constrained")
    axes = figure.subplots()
    for number, x, y, _ in series:
        axes.scatter(x, y, 8, colour(number), linewidths=0)
    axes.axis("off")
    return _embedded(figure, title)


def _embedded(figure: Figure, title: str) -> Html:
    figure.savefig(content := io.BytesIO(), format="png", dpi=160)
    width = round(figure.get_figwidth() * 96)
    return page.picture(content.getvalue(), "png", alt=title, width=width, class_="chart")
