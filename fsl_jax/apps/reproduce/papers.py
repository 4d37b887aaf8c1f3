"""The rows of IER's and OSD's tables that their authors trained, with the published figures."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from fsl_jax.apps.reproduce.runs import Run


class Row(NamedTuple):
    """One figure of a table, in percent. `paper` and its interval are as printed, or empty."""

    label: str
    run: Run
    measure: str  # "1-shot", "5-shot", "error rate", a source of Meta-Dataset, or their "mean".
    paper: str = ""
    paper_ci95: str = ""
    split: str = "test"


class Table(NamedTuple):
    title: str
    rows: tuple[Row, ...]


def _table(title: str, *groups: Iterator[Row]) -> Table:
    return Table(title, tuple(row for group in groups for row in group))


def _shots(label: str, run: Run, figures: str, split: str = "test") -> Iterator[Row]:
    """The 1-shot and 5-shot rows, from figures such as "76.83±0.82 89.26±0.58"."""
    for measure, figure in zip(("1-shot", "5-shot"), figures.split(), strict=True):
        paper, ci95 = figure.split("±")
        yield Row(label, run, measure, paper, ci95, split)


def _ier(data: str, views: str = "m16") -> Run:
    return Run("ier", data) if views == "m16" else Run("ier", data).but(views, {"views": views})


def _distilled(data: str, generation: int = 1) -> Run:
    if generation == 0:
        return _ier(data)
    variant = f"generation{generation}" if generation > 1 else ""
    return Run("ier_distill", data, variant, teacher=_distilled(data, generation - 1))


def _invariant(run: Run) -> Run:
    return run.but("invariance", {"loss.equivariance": 0})


def _equivariant(run: Run) -> Run:
    return run.but("equivariance", {"loss.invariance": 0})


_MINI, _CIFAR = "mini_imagenet", "cifar_fs"
_IER = {
    _CIFAR: ("76.83±0.82 89.26±0.58", "77.87±0.85 89.74±0.57"),
    "fc100": ("47.38±0.79 64.43±0.77", "47.76±0.77 65.30±0.76"),
    _MINI: ("66.82±0.80 84.35±0.51", "67.28±0.80 84.78±0.52"),
    "tiered_imagenet": ("71.87±0.89 86.82±0.58", "72.21±0.90 87.08±0.58"),
}
# Table 6's baseline, invariance only, equivariance only, and distillation of the logits only.
_ABLATIONS = {
    _MINI: (
        "62.02±0.63 79.64±0.44",
        "64.64±0.80 82.59±0.54",
        "66.09±0.80 84.03±0.53",
        "66.95±0.78 84.39±0.52",
    ),
    _CIFAR: (
        "71.50±0.80 86.00±0.50",
        "73.50±0.86 87.55±0.61",
        "76.37±0.83 89.08±0.58",
        "76.92±0.85 89.34±0.57",
    ),
    "fc100": (
        "42.60±0.70 59.10±0.60",
        "46.10±0.78 63.18±0.76",
        "46.73±0.79 64.09±0.75",
        "47.70±0.81 65.09±0.76",
    ),
}
# Before and after distillation.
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
_NUMBER_OF_COPIES = {
    3: "65.13±0.93 81.22±0.66",
    4: "66.56±0.92 82.64±0.64",
    8: "67.46±0.92 82.80±0.64",
    12: "68.04±0.93 83.48±0.64",
    16: "68.20±0.92 83.63±0.62",
    20: "68.07±0.90 83.53±0.61",
}
_PRETEXT = {
    "jigsaw": "63.98±0.79 81.08±0.55",
    "location": "64.39±0.81 81.75±0.54",
    "context": "64.72±0.79 81.83±0.54",
    "rotation": "65.25±0.80 82.85±0.54",
}


def _baseline_rows(data: str) -> Iterator[Row]:
    return _shots("Baseline", Run("rfs", data), _ABLATIONS[data][0])


def _ier_rows(data: str) -> Iterator[Row]:
    return _shots("IER", _ier(data), _IER[data][0])


def _distilled_rows(data: str) -> Iterator[Row]:
    return _shots("IER, distilled", _distilled(data), _IER[data][1])


def _ablation_rows(data: str) -> Iterator[Row]:
    _, invariant, equivariant, logits = _ABLATIONS[data]
    others = dict.fromkeys(("loss.kl_transform", "loss.mse_invariant", "loss.mse_features"), 0)
    yield from _baseline_rows(data)
    yield from _shots("Invariance only", _invariant(_ier(data)), invariant)
    yield from _shots("Equivariance only", _equivariant(_ier(data)), equivariant)
    yield from _ier_rows(data)
    yield from _shots("IER, logits distilled", _distilled(data).but("logits", others), logits)
    yield from _distilled_rows(data)


def _meta_dataset_rows(label: str, generation: int) -> Iterator[Row]:
    for source, figures in _META_DATASET.items():
        yield Row(label, _distilled("meta_dataset", generation), source, figures[generation])


def _copies_rows() -> Iterator[Row]:
    for copies, figures in _NUMBER_OF_COPIES.items():
        yield from _shots(f"M = {copies}", _ier(_CIFAR, f"m{copies}"), figures, "val")


def _pretext_rows() -> Iterator[Row]:
    for task, figures in _PRETEXT.items():
        run = Run("pretext", _MINI).but(task, {"views": task})
        yield from _shots(f"Baseline + {task}", run, figures)


def _affine_rows() -> Iterator[Row]:
    both = _ier(_MINI, "affine")
    yield from _shots("Invariance only, affine", _invariant(both), "65.55±0.81 82.17±0.52")
    yield from _shots("Equivariance only, affine", _equivariant(both), "65.70±0.79 82.47±0.53")
    yield from _shots("IER, affine", both, "66.82±0.79 82.96±0.53")


def _supervised_rows() -> Iterator[Row]:
    both = Run("cifar100_supervised", "cifar100")
    plain = {"views": "standard", "loss.equivariance": 0, "loss.invariance": 0}
    yield Row("Baseline", both.but("baseline", plain), "error rate", "18.78")
    yield Row("Invariance only", _invariant(both), "error rate", "18.56")
    yield Row("Equivariance only", _equivariant(both), "error rate", "16.95")
    yield Row("IER", both, "error rate", "16.84")


def _sweep(
    name: str, run: Run, keys: list[str], values: Iterable[float], *, own: int
) -> Iterator[Row]:
    """The paper only plots its sweeps. At its `own` value, `run` is the one of the tables."""
    for value in values:
        varied = run if value == own else run.but(f"{name}{value}", dict.fromkeys(keys, value))
        yield Row(f"{name.capitalize()} {value}", varied, "1-shot", split="val")


def _osd_rows() -> Iterator[Row]:
    osd = Run("osd", _MINI)
    plain = osd.but("no_cutmix", {"cutmix.share": 0})
    both = osd.but("trainval", {"data.train_on_val": True})
    yield from _shots("OSD without CutMix", plain, "64.33±0.25 82.13±0.17")
    yield from _shots("OSD", osd, "67.07±0.26 83.03±0.18")
    yield from _shots("OSD, train + val classes", both, "68.96±0.26 84.22±0.17")


_INDUCTIVE = ["loss.equivariance", "loss.invariance"]

TABLES = {
    **{
        f"ier_table{n}": _table(f"IER, Table {n}: {data}", _ier_rows(data), _distilled_rows(data))
        for n, data in enumerate(_IER, start=1)
    },
    "ier_table5": _table("IER, Table 5: Meta-Dataset", _meta_dataset_rows("IER", 0)),
    "ier_table6": _table("IER, Table 6: each loss's part", *map(_ablation_rows, _ABLATIONS)),
    "ier_table7": _table("IER, Table 7: the number of transformations", _copies_rows()),
    "ier_table8": _table(
        "IER, Table 8: pretext tasks", _baseline_rows(_MINI), _pretext_rows(), _ier_rows(_MINI)
    ),
    "ier_table11": _table(
        "IER, Table 11: affine transformations",
        _baseline_rows(_MINI),
        _affine_rows(),
        _ier_rows(_MINI),
    ),
    "ier_table12": _table(
        "IER, Table 12: distillation on Meta-Dataset",
        _meta_dataset_rows("IER", 0),
        _meta_dataset_rows("IER, distilled", 1),
    ),
    "ier_table13": _table("IER, Table 13: supervised CIFAR-100", _supervised_rows()),
    "ier_figure4": _table(
        "IER, Figure 4: the weight of the equivariance and invariance losses",
        _sweep("coefficient", _ier(_CIFAR), _INDUCTIVE, (0.25, 0.5, 1, 2, 4), own=1),
    ),
    "ier_figure5": _table(
        "IER, Figure 5: the temperature of distillation",
        _sweep("temperature", _distilled(_CIFAR), ["teacher.temperature"], range(1, 7), own=4),
    ),
    "ier_figure6": _table(
        "IER, Figure 6: successive generations",
        (Row(f"Generation {n}", _distilled(_CIFAR, n), "1-shot") for n in range(5)),
    ),
    "osd_table1": _table("OSD, Table 1: mini_imagenet", _osd_rows()),
    "osd_table2": _table(
        "OSD, Table 2: cifar_fs and fc100",
        _shots("OSD", Run("osd", _CIFAR), "76.18±0.21 87.1±0.2"),
        _shots("OSD", Run("osd", "fc100"), "45.43±0.24 61.7±0.3"),
    ),
}
