"""A method as a value: all that the trainer is given. The trainer itself knows of no method."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import flax.linen as nn
import optax
from jax import Array

from fsl_jax.data.augment import Augment
from fsl_jax.data.loader import Batch
from fsl_jax.data.samplers import Sampler
from fsl_jax.data.split import Split
from fsl_jax.errors import InputError
from fsl_jax.methods.teachers import Teacher
from fsl_jax.methods.views.cutmix import CutMix, Mix
from fsl_jax.methods.views.sets import VIEW_SETS, ViewSet
from fsl_jax.models.heads import HeadSpec
from fsl_jax.models.network import Outputs

Metrics = dict[str, Array]
Weight = float | Callable[[Array], Array]


class Context(NamedTuple):
    """All that a term may read in one step, on a batch of B images with M copies of each."""

    outputs: Outputs  # `features` and each head's output, [B, M, D].
    teacher: Outputs  # The teacher's outputs for the same copies. It is empty without a teacher.
    batch: Batch
    views: ViewSet
    transforms: Array  # [B, M] the transformation that made each copy.
    mix: Mix | None  # What CutMix did, if it is on.
    key: Array  # A random key for this term and this step alone.
    step: Array  # The steps done before this one.


class Term:
    """One term of the loss. A subclass defines `__call__`, and whatever else it needs."""

    needs_teacher: bool = False
    negatives: int = 0  # How many rows it needs in `Batch.negatives`.

    def heads(self, classes: int, transforms: int) -> Mapping[str, HeadSpec]:
        """The heads that it reads, by name, given how many classes and transformations exist."""
        return {}

    def init(self, key: Array, data: Split) -> Any:
        """Its state before the first step: a pytree, which is checkpointed but has no gradient."""
        return None

    def __call__(self, context: Context, state: Any) -> tuple[Array, Any, Metrics]:
        """The losses, of which the mean is taken; the next state; and any scalars to log."""
        raise NotImplementedError


@dataclasses.dataclass(frozen=True, eq=False)
class Method:
    """What is trained, on which batches, and toward what.

    Attributes:
        terms: by name, a weight and a term. A weight may be a function of the steps done. A term
            of weight 0 is not computed, but the network still has its heads.
        learning_rate: the optimiser's schedule. It is only logged.
    """

    backbone: nn.Module
    sampler: Sampler
    terms: Mapping[str, tuple[Weight, Term]]
    optimizer: optax.GradientTransformation
    views: ViewSet = VIEW_SETS["standard"]
    augment: Augment = Augment(padding=4, jitter=0.4, flip=True)  # noqa: RUF009 (it is frozen)
    cutmix: CutMix | None = None
    teacher: Teacher | None = None
    learning_rate: optax.Schedule | None = None

    def __post_init__(self) -> None:
        if not self.active_terms:
            raise InputError("no term has a weight, so there is nothing to train.")
        for name, (_, term) in self.active_terms.items():
            if term.needs_teacher and not self.teacher:
                raise InputError(f"the term '{name}' needs a teacher.")

    @property
    def active_terms(self) -> dict[str, tuple[Weight, Term]]:
        return {name: (weight, term) for name, (weight, term) in self.terms.items() if weight}

    @property
    def negatives(self) -> int:
        return max(term.negatives for _, term in self.active_terms.values())

    def heads(self, classes: int) -> dict[str, HeadSpec]:
        """The heads of all terms. Terms that name the same head share it."""
        heads: dict[str, HeadSpec] = {}
        for _, term in self.terms.values():
            for name, spec in term.heads(classes, self.views.labels).items():
                if heads.setdefault(name, spec) != spec or name in ("backbone", "features"):
                    raise InputError(f"the head name '{name}' is taken. Choose another.")
        return heads
