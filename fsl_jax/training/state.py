"""Everything that changes during training, as one pytree."""

import functools
from typing import Any

import flax.struct
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from fsl_jax import devices
from fsl_jax.methods.bank import new_bank
from fsl_jax.models.network import Variables
from fsl_jax.training.recipe import Recipe


class TrainState(flax.struct.PyTreeNode):
    """Donated to the step and saved whole. What a method does not use is None."""

    step: Array  # Steps done.
    params: Any
    batch_stats: Any
    opt_state: optax.OptState
    bank: Array | None
    teacher: Any  # Variables, like the student's.

    @property
    def variables(self) -> Variables:
        return {"params": self.params, "batch_stats": self.batch_stats}


def initial_state(recipe: Recipe) -> TrainState:
    """The state before the first step, on every device."""
    state = _initialise(recipe)
    if recipe.start:
        borrowed = recipe.start.variables
        state = state.replace(
            **{
                key: own | {"backbone": borrowed[key]["backbone"]}
                for key, own in state.variables.items()
            }
        )
    state = _with_teacher(state, recipe)
    # Copied, because the step consumes its state, and the teacher's arrays are borrowed.
    return devices.put(jax.tree.map(np.array, state), devices.replicated())


def abstract_state(recipe: Recipe) -> TrainState:
    """The state's shapes and placement, for restoring into."""
    return jax.tree.map(
        lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=devices.replicated()),
        _with_teacher(_initialise.eval_shape(recipe), recipe),
    )


def random_key(seed: int, step: Array | int) -> Array:
    """The key of the step that makes the count `step`; 0 is initialisation."""
    return jax.random.fold_in(jax.random.key(seed), step)


def _with_teacher(state: TrainState, recipe: Recipe) -> TrainState:
    return state.replace(teacher=recipe.teacher.start(state.variables)) if recipe.teacher else state


# It runs once, so optimising it would cost more seconds than it saves.
@functools.partial(
    jax.jit, static_argnums=0, compiler_options={"xla_backend_optimization_level": 0}
)
def _initialise(recipe: Recipe) -> TrainState:
    network_key, bank_key = jax.random.split(random_key(recipe.seed, 0))
    size = recipe.preprocessing.image_size
    variables = recipe.network.init(network_key, jnp.zeros((1, size, size, 3)))
    dimensions = recipe.network.architecture.invariant_dimensions
    return TrainState(
        step=jnp.zeros((), jnp.int32),
        params=variables["params"],
        batch_stats=variables["batch_stats"],
        opt_state=recipe.optimizer.init(variables["params"]),
        bank=new_bank(bank_key, recipe.bank_rows, dimensions) if recipe.bank_rows else None,
        teacher=None,
    )
