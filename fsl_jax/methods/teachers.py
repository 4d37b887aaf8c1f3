"""Teachers. Their variables live in the train state; these say how they start, teach and change."""

import dataclasses
from collections.abc import Callable
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import optax
from jax import Array

from fsl_jax.models.model import Model
from fsl_jax.models.network import Outputs, Variables

# Runs the student's network in training mode on this step's views, with any variables. It returns
# the outputs, and the new values of all collections but `params`.
TrainingPass = Callable[[Variables], tuple[Outputs, Variables]]


class Teacher(Protocol):
    def start(self, student: Variables) -> Variables:
        """Its variables before the first step."""

    def teach(
        self, variables: Variables, pixels: Array, training_pass: TrainingPass
    ) -> tuple[Outputs, Variables]:
        """Its outputs for the student's `pixels`, and its variables after that pass."""

    def follow(self, variables: Variables, student: Variables) -> Variables:
        """Its variables after the student has taken a step."""


@dataclasses.dataclass(frozen=True)
class FrozenTeacher:
    """A trained model, in inference mode and with its own normalisation."""

    model: Model

    def start(self, student: Variables) -> Variables:
        return self.model.variables

    def teach(
        self, variables: Variables, pixels: Array, training_pass: TrainingPass
    ) -> tuple[Any, Variables]:
        images = self.model.preprocessing.normalise(pixels)
        return self.model.network.apply(variables, images), variables

    def follow(self, variables: Variables, student: Variables) -> Variables:
        return variables


@dataclasses.dataclass(frozen=True)
class EmaTeacher:
    """The student's running average. As in OSD's code, it runs in training mode."""

    decay: float

    def start(self, student: Variables) -> Variables:
        return student

    def teach(
        self, variables: Variables, pixels: Array, training_pass: TrainingPass
    ) -> tuple[Outputs, Variables]:
        outputs, collections = training_pass(variables)
        return outputs, variables | collections

    def follow(self, variables: Variables, student: Variables) -> Variables:
        """Eq. 8 of the OSD paper, for running statistics as for weights. Counters are copied."""

        def average(new: Array, old: Array) -> Any:
            is_float = jnp.issubdtype(new.dtype, jnp.floating)
            return optax.incremental_update(new, old, 1 - self.decay) if is_float else new

        return jax.tree.map(average, student, variables)
