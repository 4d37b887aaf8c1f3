"""How a score is obtained."""

import dataclasses
from typing import Any

from fsl_jax.data.store import Split
from fsl_jax.errors import InputError
from fsl_jax.views.augment import Augment

MAX_EPISODES = 1_000_000


@dataclasses.dataclass(frozen=True)
class Protocol:
    """`episodes` tasks of `ways` classes, each with `shots` support images and `queries` more.

    Each support image is replaced by `support_copies` augmented ones (0 keeps the image itself);
    queries are not augmented. Logistic regression is fitted to the L2-normalised features.
    """

    episodes: int
    ways: int
    shots: tuple[int, ...]
    queries: int
    seed: int
    support_copies: int
    support_augment: Augment
    c: float = 1.0

    def __post_init__(self) -> None:
        if not self.shots:
            raise InputError("shots must list at least one number.")
        for name, value, least, most in (
            ("episodes", self.episodes, 1, MAX_EPISODES),
            ("ways", self.ways, 2, 10_000),
            *(("shots", shots, 1, 10_000) for shots in self.shots),
            ("queries", self.queries, 1, 10_000),
            ("seed", self.seed, 0, 2**31 - 1),
            ("support_copies", self.support_copies, 0, 100),
        ):
            if not isinstance(value, int) or not least <= value <= most:
                raise InputError(
                    f"{name} must be a whole number from {least} to {most:,}, not {value!r}."
                )

    @property
    def images_per_class(self) -> int:
        return max(self.shots) + self.queries

    def check(self, split: Split) -> None:
        """Refuses a split that is too small for these episodes."""
        if self.ways > len(split.classes):
            raise InputError(
                f"{self.ways} ways need as many classes, "
                f"but the {split.name} split has {len(split.classes)}."
            )
        count, name = min(zip(split.counts.tolist(), split.classes, strict=True))
        if count < self.images_per_class:
            raise InputError(
                f"{max(self.shots)} shots and {self.queries} queries need {self.images_per_class} "
                f"images of each class, but the {split.name} class '{name}' has {count}: "
                f"{self.images_per_class - count} too few."
            )

    def describe(self) -> dict[str, Any]:
        fields = dataclasses.asdict(self) | {"shots": list(self.shots)}
        return {"task": "few_shot", **fields, "normalisation": "l2"}


class WholeSplit:
    """Ordinary classification: the model's own classifier names each image once, unaugmented."""

    def check(self, split: Split) -> None:
        """Any split will do."""

    def describe(self) -> dict[str, Any]:
        return {"task": "supervised"}
