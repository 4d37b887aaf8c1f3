"""Teachers. Their weights live in the train state; these say how they start, answer and change."""

import dataclasses
from typing import Any

import optax
from jax import Array, lax

from fsl_jax.models.model import Model, Preprocessing
from fsl_jax.models.network import Network, Outputs, Variables


@dataclasses.dataclass(frozen=True)
class FrozenTeacher:
    """A trained model, in inference mode."""

    model: Model

    def start(self, student: Variables) -> Variables:
        return self.model.variables

    def teach(
        self, variables: Variables, pixels: Array, *, key: Array, step: Array
    ) -> tuple[Outputs, Variables]:
        """Its outputs for the student's views, and its variables after that pass."""
        outputs = self.model.network.apply(variables, self.model.preprocessing.normalise(pixels))
        return lax.stop_gradient((outputs, variables))  # type: ignore[return-value]

    def follow(self, variables: Variables, student: Variables) -> Variables:
        return variables


@dataclasses.dataclass(frozen=True)
class EmaTeacher:
    """The student's running average. As in OSD's code, it runs in training mode."""

    network: Network
    preprocessing: Preprocessing
    decay: float

    def start(self, student: Variables) -> Variables:
        return student

    def teach(
        self, variables: Variables, pixels: Array, *, key: Array, step: Array
    ) -> tuple[Outputs, Variables]:
        views = self.preprocessing.normalise(pixels)
        outputs, statistics = self.network.training_pass(variables, views, key=key, step=step)
        return lax.stop_gradient((outputs, variables | {"batch_stats": statistics}))

    def follow(self, variables: Variables, student: Variables) -> Variables:
        """Eq. 8 of the OSD paper, for the running statistics as for the weights."""
        average: Any = optax.incremental_update(student, variables, 1 - self.decay)
        return average


Teacher = FrozenTeacher | EmaTeacher
