"""How a score is obtained."""

import dataclasses
from typing import Any

import numpy as np

from fsl_jax.data.augment import Augment
from fsl_jax.data.split import Split
from fsl_jax.errors import InputError, choose, some
from fsl_jax.evaluation.classifiers import CLASSIFIERS, DEFAULT_CLASSIFIER

MAX_EPISODES = 1_000_000
MIN_WAYS = 5  # Of an uneven episode.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Episodic:
    """`episodes` tasks, in each of which `classifiers` are fitted to L2-normalised features.

    Each support image is replaced by `support_copies` augmented ones (0 keeps the image itself);
    queries are not augmented.
    """

    episodes: int
    seed: int
    support_copies: int
    support_augment: Augment
    classifiers: tuple[str, ...] = (DEFAULT_CLASSIFIER,)

    def __post_init__(self) -> None:
        _check_whole("episodes", self.episodes, 1, MAX_EPISODES)
        _check_whole("seed", self.seed, 0, 2**31 - 1)
        _check_whole("support_copies", self.support_copies, 0, 100)
        for name in self.classifiers or ("",):
            choose("classifier", name, CLASSIFIERS)

    def describe(self) -> dict[str, Any]:
        sizes = dict.fromkeys(("ways", "shots", "queries"))
        fields = {k: v for k, v in dataclasses.asdict(self).items() if k != "classifiers"}
        return {"task": "few_shot", **sizes, **fields, "c": 1.0, "normalisation": "l2"}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Protocol(Episodic):
    """Tasks of `ways` classes, each with `shots` support images and `queries` more."""

    ways: int = 5
    shots: tuple[int, ...] = (1, 5)
    queries: int = 15

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.shots:
            raise InputError("shots must list at least one number.")
        _check_whole("ways", self.ways, 2, 10_000)
        for shots in self.shots:
            _check_whole("shots", shots, 1, 10_000)
        _check_whole("queries", self.queries, 1, 10_000)

    @property
    def images_per_class(self) -> int:
        return max(self.shots) + self.queries

    def check(self, split: Split) -> None:
        """Refuses a split that is too small for these episodes."""
        if self.ways > len(split.classes):
            raise InputError(
                f"{self.ways} ways need as many classes, but the {split.name} split has "
                f"{len(split.classes)}: {some(split.classes)}. "
                "Add classes, or lower `ways` (config.eval.ways)."
            )
        _check_images(
            split,
            self,
            f"{max(self.shots)} shots and {self.queries} queries",
            "Add images, or lower `shots` or `queries` (config.eval.shots, config.eval.queries). "
            "In `evaluate`, `skip_short_classes` leaves such classes out.",
        )

    def capacities(self, split: Split) -> np.ndarray:
        return split.capacities(max(self.shots))

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"shots": list(self.shots)}


class UnevenProtocol(Episodic):
    """Meta-Dataset's tasks: 5 to 50 ways, and another number of shots for each class."""

    images_per_class = 2

    def capacities(self, split: Split) -> np.ndarray:
        return split.counts

    def check(self, split: Split) -> None:
        if any(CLASSIFIERS[name].transductive for name in self.classifiers):
            raise InputError("a transductive classifier needs even episodes. Give `ways`.")
        groups = split.hierarchy.groups if split.hierarchy else [split.classes]
        if (fewest := min(map(len, groups), default=0)) < MIN_WAYS:
            raise InputError(
                f"uneven episodes need {MIN_WAYS} classes, but the {split.name} split has a group "
                f"of {fewest}. Give `ways` (config.eval.ways) for even ones."
            )
        _check_images(split, self, "a shot and a query", "Add images.")


def episodic(
    *, ways: int | None, shots: Any, queries: int | None, uneven: bool, **common: Any
) -> Protocol | UnevenProtocol:
    """With no size given, `uneven` episodes or else the papers'."""
    shots = shots if shots is None else (shots,) if isinstance(shots, int) else tuple(shots)
    sizes = {"ways": ways, "shots": shots, "queries": queries}
    given = {name: size for name, size in sizes.items() if size is not None}
    return UnevenProtocol(**common) if uneven and not given else Protocol(**given, **common)


def _check_whole(name: str, value: Any, least: int, most: int) -> None:
    if not isinstance(value, int) or not least <= value <= most:
        raise InputError(f"{name} must be a whole number from {least} to {most:,}, not {value!r}.")


def _check_images(split: Split, by: Protocol | UnevenProtocol, what: str, remedy: str) -> None:
    counts, needed = by.capacities(split), by.images_per_class
    count, name = min(zip(counts.tolist(), split.classes, strict=True))
    if count < needed:
        kind = f"{split.name} class".removeprefix("all ")
        others = int((counts < needed).sum()) - 1
        raise InputError(
            f"{what} need {needed} images of each class, but the {kind} '{name}' has "
            f"{count}: {needed - count} too few{f' ({others} more fall short)' if others else ''}. "
            f"{remedy}"
        )


class WholeSplit:
    """Ordinary classification: the model's own classifier names each image once, unaugmented."""

    def check(self, split: Split) -> None:
        """Any split will do."""

    def describe(self) -> dict[str, Any]:
        return {"task": "supervised"}


AnyProtocol = Protocol | UnevenProtocol | WholeSplit
