"""The rows of IER's and OSD's tables that their authors trained, with the published figures."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from fsl_jax.apps.reproduce.runs import Run


class Row(NamedTuple):
    """One figure of a table. `paper` and its interval are the printed percentages, or empty."""

    label: str
    run: Run
    measure: str  # It is "1-shot", "5-shot", "error rate", a Meta-Dataset source, or "mean".
    paper: str = ""
    paper_ci95: str = ""
    split: str = "test"


class Table(NamedTuple):
    title: str
    rows: Sequence[Row]


_MINI, _CIFAR = "mini_imagenet", "cifar_fs"
# A string of figures has the 1-shot and the 5-shot accuracy, each with its interval.
_IER_FIGURES = {
    _CIFAR: {
        "Baseline": "71.50±0.80 86.00±0.50",
        "Invariance only": "73.50±0.86 87.55±0.61",
        "Equivariance only": "76.37±0.83 89.08±0.58",
        "IER": "76.83±0.82 89.26±0.58",
        "IER, logits distilled": "76.92±0.85 89.34±0.57",
        "IER, distilled": "77.87±0.85 89.74±0.57",
    },
    "fc100": {
        "Baseline": "42.60±0.70 59.10±0.60",
        "Invariance only": "46.10±0.78 63.18±0.76",
        "Equivariance only": "46.73±0.79 64.09±0.75",
        "IER": "47.38±0.79 64.43±0.77",
        "IER, logits distilled": "47.70±0.81 65.09±0.76",
        "IER, distilled": "47.76±0.77 65.30±0.76",
    },
    _MINI: {
        "Baseline": "62.02±0.63 79.64±0.44",
        "Invariance only": "64.64±0.80 82.59±0.54",
        "Equivariance only": "66.09±0.80 84.03±0.53",
        "IER": "66.82±0.80 84.35±0.51",
        "IER, logits distilled": "66.95±0.78 84.39±0.52",
        "IER, distilled": "67.28±0.80 84.78±0.52",
    },
    "tiered_imagenet": {"IER": "71.87±0.89 86.82±0.58", "IER, distilled": "72.21±0.90 87.08±0.58"},
}
# Each source has a figure before and after distillation.
_META_DATASET = {
    "ilsvrc_2012": ("60.64", "61.36"),
    "omniglot": ("65.55", "65.53"),
    "aircraft": ("65.65", "66.58"),
    "cu_birds": ("77.84", "78.23"),
    "dtd": ("81.07", "80.42"),
    "quickdraw": ("57.91", "59.02"),
    "fungi": ("49.26", "49.50"),
    "vgg_flower": ("92.06", "92.66"),
    "traffic_sign": ("78.92", "79.92"),
    "mscoco": ("55.07", "55.68"),
    "mean": ("68.40", "68.89"),
}


def _shots(label: str, run: Run, figures: str, split: str = "test") -> Iterator[Row]:
    for measure, figure in zip(("1-shot", "5-shot"), figures.split(), strict=True):
        paper, ci95 = figure.split("±")
        yield Row(label, run, measure, paper, ci95, split)


def _generation(data: str, number: int) -> Run:
    """IER itself is generation 0, and each later one is distilled from the one before."""
    if number == 0:
        return Run("ier", data)
    variant = f"generation{number}" if number > 1 else ""
    return Run("ier_distill", data, variant, teacher=_generation(data, number - 1))


def _with_views(run: Run, views: str) -> Run:
    return run if views == "m16" else run.with_overrides(views, {"views": views})


def _invariance_only(run: Run) -> Run:
    return run.with_overrides("invariance", {"loss.equivariance": 0})


def _equivariance_only(run: Run) -> Run:
    return run.with_overrides("equivariance", {"loss.invariance": 0})


def _ier_rows(data: str, *labels: str) -> Iterator[Row]:
    """The rows of `_IER_FIGURES` that have these labels, or else all of them."""
    ier, distilled = _generation(data, 0), _generation(data, 1)
    others = dict.fromkeys(("loss.kl_transform", "loss.mse_invariant", "loss.mse_features"), 0)
    runs = {
        "Baseline": Run("rfs", data),
        "Invariance only": _invariance_only(ier),
        "Equivariance only": _equivariance_only(ier),
        "IER": ier,
        "IER, logits distilled": distilled.with_overrides("logits", others),
        "IER, distilled": distilled,
    }
    for label in labels or runs:
        yield from _shots(label, runs[label], _IER_FIGURES[data][label])


def _meta_dataset_rows(*labels: str) -> Iterator[Row]:
    for number, label in enumerate(labels):
        for source, figures in _META_DATASET.items():
            yield Row(label, _generation("meta_dataset", number), source, figures[number])


def _copies_rows() -> Iterator[Row]:
    for copies, figures in {
        3: "65.13±0.93 81.22±0.66",
        4: "66.56±0.92 82.64±0.64",
        8: "67.46±0.92 82.80±0.64",
        12: "68.04±0.93 83.48±0.64",
        16: "68.20±0.92 83.63±0.62",
        20: "68.07±0.90 83.53±0.61",
    }.items():
        run = _with_views(Run("ier", _CIFAR), f"m{copies}")
        yield from _shots(f"M = {copies}", run, figures, "val")


def _pretext_rows() -> Iterator[Row]:
    run = Run("pretext", _MINI)
    yield from _ier_rows(_MINI, "Baseline")
    yield from _shots("Baseline + jigsaw", _with_views(run, "jigsaw"), "63.98±0.79 81.08±0.55")
    yield from _shots("Baseline + location", _with_views(run, "location"), "64.39±0.81 81.75±0.54")
    yield from _shots("Baseline + context", _with_views(run, "context"), "64.72±0.79 81.83±0.54")
    yield from _shots("Baseline + rotation", _with_views(run, "rotation"), "65.25±0.80 82.85±0.54")
    yield from _ier_rows(_MINI, "IER")


def _affine_rows() -> Iterator[Row]:
    run = _with_views(Run("ier", _MINI), "affine")
    yield from _ier_rows(_MINI, "Baseline")
    yield from _shots("Invariance only, affine", _invariance_only(run), "65.55±0.81 82.17±0.52")
    yield from _shots("Equivariance only, affine", _equivariance_only(run), "65.70±0.79 82.47±0.53")
    yield from _shots("IER, affine", run, "66.82±0.79 82.96±0.53")
    yield from _ier_rows(_MINI, "IER")


def _supervised_rows() -> Iterator[Row]:
    run = Run("cifar100_supervised", "cifar100")
    plain = {"views": "standard", "loss.equivariance": 0, "loss.invariance": 0}
    yield Row("Baseline", run.with_overrides("baseline", plain), "error rate", "18.78")
    yield Row("Invariance only", _invariance_only(run), "error rate", "18.56")
    yield Row("Equivariance only", _equivariance_only(run), "error rate", "16.95")
    yield Row("IER", run, "error rate", "16.84")


def _sweep(
    name: str, run: Run, keys: list[str], values: Iterable[float], *, usual: int
) -> Iterator[Row]:
    """The paper only plots its sweeps. At the `usual` value, the tables' own `run` is reused."""
    for value in values:
        varied = run.with_overrides(f"{name}{value}", dict.fromkeys(keys, value))
        label = f"{name.capitalize()} {value}"
        yield Row(label, run if value == usual else varied, "1-shot", split="val")


def _osd_rows() -> Iterator[Row]:
    osd = Run("osd", _MINI)
    no_cutmix = osd.with_overrides("no_cutmix", {"cutmix.share": 0})
    with_val = osd.with_overrides("trainval", {"data.train_on_val": True})
    yield from _shots("OSD without CutMix", no_cutmix, "64.33±0.25 82.13±0.17")
    yield from _shots("OSD", osd, "67.07±0.26 83.03±0.18")
    yield from _shots("OSD, train + val classes", with_val, "68.96±0.26 84.22±0.17")


def _table(title: str, *groups: Iterable[Row]) -> Table:
    return Table(title, [row for group in groups for row in group])


_IER_WEIGHTS = ["loss.equivariance", "loss.invariance"]

TABLES = {
    f"ier_table{n}": _table(f"IER, Table {n}: {data}", _ier_rows(data, "IER", "IER, distilled"))
    for n, data in enumerate(_IER_FIGURES, start=1)
} | {
    "ier_table5": _table("IER, Table 5: Meta-Dataset", _meta_dataset_rows("IER")),
    "ier_table6": _table(
        "IER, Table 6: each loss's part", *map(_ier_rows, (_MINI, _CIFAR, "fc100"))
    ),
    "ier_table7": _table("IER, Table 7: the number of transformations", _copies_rows()),
    "ier_table8": _table("IER, Table 8: pretext tasks", _pretext_rows()),
    "ier_table11": _table("IER, Table 11: affine transformations", _affine_rows()),
    "ier_table12": _table(
        "IER, Table 12: distillation on Meta-Dataset", _meta_dataset_rows("IER", "IER, distilled")
    ),
    "ier_table13": _table("IER, Table 13: supervised CIFAR-100", _supervised_rows()),
    "ier_figure4": _table(
        "IER, Figure 4: the weight of the equivariance and invariance losses",
        _sweep("coefficient", Run("ier", _CIFAR), _IER_WEIGHTS, (0.25, 0.5, 1, 2, 4), usual=1),
    ),
    "ier_figure5": _table(
        "IER, Figure 5: the temperature of distillation",
        _sweep(
            "temperature", _generation(_CIFAR, 1), ["teacher.temperature"], range(1, 7), usual=4
        ),
    ),
    "ier_figure6": _table(
        "IER, Figure 6: successive generations",
        (Row(f"Generation {n}", _generation(_CIFAR, n), "1-shot") for n in range(5)),
    ),
    "osd_table1": _table("OSD, Table 1: mini_imagenet", _osd_rows()),
    "osd_table2": _table(
        "OSD, Table 2: cifar_fs and fc100",
        _shots("OSD", Run("osd", _CIFAR), "76.18±0.21 87.1±0.2"),
        _shots("OSD", Run("osd", "fc100"), "45.43±0.24 61.7±0.3"),
    ),
}
