"""How a score is obtained: the episodes' sizes, the support's augmentation and the classifiers."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Literal, Required, TypedDict

import numpy as np
from ml_collections import ConfigDict

from fsl_jax.data.augment import Augment
from fsl_jax.data.split import Split
from fsl_jax.errors import InputError, some
from fsl_jax.evaluation.classifiers import CLASSIFIERS, DEFAULT_CLASSIFIER

MAX_EPISODES = 1_000_000
MIN_WAYS = 5  # An uneven episode has at least this many.


class ProtocolRecord(TypedDict, total=False):
    """A protocol as results store it. A supervised one has only its `task`."""

    task: Required[Literal["few_shot", "supervised"]]
    ways: int | None
    shots: list[int] | None
    queries: int | None
    episodes: int
    seed: int
    support_copies: int
    support_augment: dict[str, Any]
    c: float
    normalisation: str
    centre: Literal["base", "support"]
    views: int


@dataclasses.dataclass(frozen=True, kw_only=True)
class Protocol:
    """`episodes` tasks of `ways` classes, each with `shots` support images and `queries` more.

    Each support image is replaced by `support_copies` augmented ones, or kept if that is 0. Queries
    are not augmented. `uneven` episodes are Meta-Dataset's, which draw their own sizes.
    """

    ways: int = 5
    shots: tuple[int, ...] = (1, 5)
    queries: int = 15
    episodes: int = 600
    seed: int = 0
    support_copies: int = 0
    support_augment: Augment = Augment(padding=0, jitter=0.0, flip=True)  # noqa: RUF009 (frozen)
    classifiers: tuple[str, ...] = (DEFAULT_CLASSIFIER,)
    uneven: bool = False

    def __post_init__(self) -> None:
        _check_whole("episodes", self.episodes, 1, MAX_EPISODES)
        _check_whole("seed", self.seed, 0, 2**31 - 1)
        _check_whole("support_copies", self.support_copies, 0, 100)
        for name in self.classifiers or ("",):
            CLASSIFIERS[name]  # The registry refuses an unknown name.
        if not self.shots:
            raise InputError("shots must list at least one number.")
        _check_whole("ways", self.ways, 2, 10_000)
        for shots in self.shots:
            _check_whole("shots", shots, 1, 10_000)
        _check_whole("queries", self.queries, 1, 10_000)

    @property
    def images_per_class(self) -> int:
        """The fewest images that a class must have."""
        return 2 if self.uneven else max(self.shots) + self.queries

    @property
    def transductive(self) -> list[str]:
        return [name for name in self.classifiers if CLASSIFIERS[name].transductive]

    def capacities(self, split: Split) -> np.ndarray:
        return split.counts if self.uneven else split.capacities(max(self.shots))

    def check(self, split: Split) -> None:
        """Refuses a split that is too small for these episodes."""
        if self.uneven:
            if self.transductive:
                raise InputError("a transductive classifier needs even episodes. Give `ways`.")
            groups = split.hierarchy.groups if split.hierarchy else [split.classes]
            if (fewest := min(map(len, groups), default=0)) < MIN_WAYS:
                raise InputError(
                    f"uneven episodes need {MIN_WAYS} classes, but the {split.name} split has a "
                    f"group of {fewest}. Give `ways` (config.eval.ways) for even ones."
                )
            self._check_images(split, "a shot and a query", "Add images.")
        elif self.ways > len(split.classes):
            raise InputError(
                f"{self.ways} ways need as many classes, but the {split.name} split has "
                f"{len(split.classes)}: {some(split.classes)}. "
                "Add classes, or lower `ways` (config.eval.ways)."
            )
        else:
            remedy = (
                "Add images, or lower `shots` or `queries` (config.eval.shots, "
                "config.eval.queries). In `evaluate`, `skip_short_classes` leaves such classes out."
            )
            self._check_images(split, f"{max(self.shots)} shots and {self.queries} queries", remedy)

    def describe(self) -> ProtocolRecord:
        record: Any = dataclasses.asdict(self) | {"shots": list(self.shots)}
        del record["classifiers"]
        if record.pop("uneven"):
            record.update(ways=None, shots=None, queries=None)
        return {"task": "few_shot", **record, "c": 1.0, "normalisation": "l2"}

    def _check_images(self, split: Split, what: str, remedy: str) -> None:
        counts, needed = self.capacities(split), self.images_per_class
        count, name = min(zip(counts.tolist(), split.classes, strict=True))
        if count < needed:
            kind = f"{split.name} class".removeprefix("all ")
            others = int((counts < needed).sum()) - 1
            more = f" ({others} more fall short)" if others else ""
            raise InputError(
                f"{what} need {needed} images of each class, but the {kind} '{name}' has "
                f"{count}: {needed - count} too few{more}. {remedy}"
            )


def episodic(
    *,
    ways: int | None = None,
    shots: Any = None,
    queries: int | None = None,
    classifier: str | Sequence[str] = DEFAULT_CLASSIFIER,
    uneven: bool = False,
    **fields: Any,
) -> Protocol:
    """A protocol from a user's arguments. Episodes are `uneven` only if no size is given."""
    if shots is not None:
        shots = tuple(shots) if np.iterable(shots) else (shots,)
    sizes = {"ways": ways, "shots": shots, "queries": queries}
    given = {name: size for name, size in sizes.items() if size is not None}
    names = (classifier,) if isinstance(classifier, str) else tuple(classifier)
    return Protocol(**given, **fields, classifiers=names, uneven=uneven and not given)


def _check_whole(name: str, value: Any, least: int, most: int) -> None:
    if not isinstance(value, int) or not least <= value <= most:
        raise InputError(f"{name} must be a whole number from {least} to {most:,}, not {value!r}.")


class WholeSplit:
    """Ordinary classification: the model's own classifier names each image once, unaugmented."""

    def check(self, split: Split) -> None:
        """Any split will do."""

    def describe(self) -> ProtocolRecord:
        return {"task": "supervised"}


AnyProtocol = Protocol | WholeSplit


def episode_protocol(config: ConfigDict) -> Protocol:
    """The episodes that `config.eval` describes."""
    jitter = config.augment.jitter if config.eval.support_jitter else 0.0
    return episodic(
        **{key: config.eval[key] for key in ("ways", "shots", "queries", "seed", "support_copies")},
        uneven=True,
        episodes=config.eval.episodes or 1,  # If it is 0, a model still records its support.
        support_augment=dataclasses.replace(Augment(**config.augment), jitter=jitter),
    )
