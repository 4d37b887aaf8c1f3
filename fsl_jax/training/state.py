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
from fsl_jax.models.network import Variables
from fsl_jax.training.recipe import Recipe


class TrainState(flax.struct.PyTreeNode):
    """The step consumes it, and a checkpoint holds all of it."""

    step: Array  # The steps done.
    params: Any
    collections: Variables  # The network's other variables, such as "batch_stats".
    opt_state: optax.OptState
    terms: dict[str, Any]  # By name, the state of each term that has one.
    teacher: Any  # The teacher's variables, or None.

    @property
    def variables(self) -> Variables:
        return {"params": self.params, **self.collections}


def initial_state(recipe: Recipe) -> TrainState:
    """The state before the first step, on every device."""
    state = _with_teacher(_initialise(recipe, recipe.start and recipe.start.variables), recipe)
    # It is copied, because the step consumes its state, and a teacher's arrays are not ours.
    return devices.put(jax.tree.map(np.array, state), devices.replicated())


def abstract_state(recipe: Recipe) -> TrainState:
    """The state's shapes and placement, for restoring into."""
    return jax.tree.map(
        lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=devices.replicated()),
        _with_teacher(_initialise.eval_shape(recipe, None), recipe),
    )


def random_key(seed: int, step: Array | int) -> Array:
    """The key of step number `step`, counted from 1. Number 0 is the initialisation."""
    return jax.random.fold_in(jax.random.key(seed), step)


def _with_teacher(state: TrainState, recipe: Recipe) -> TrainState:
    teacher = recipe.method.teacher
    return state.replace(teacher=teacher.start(state.variables)) if teacher else state


# It runs once, so optimising it would cost more seconds than it saves.
@functools.partial(
    jax.jit, static_argnums=0, compiler_options={"xla_backend_optimization_level": 0}
)
def _initialise(recipe: Recipe, start: Variables | None) -> TrainState:
    network_key, term_key = jax.random.split(random_key(recipe.seed, 0))
    side = recipe.preprocessing.image_size
    variables = dict(recipe.network.init(network_key, jnp.zeros((1, side, side, 3))))
    for name, collection in (start or {}).items():
        if "backbone" in collection:
            variables[name] = variables[name] | {"backbone": collection["backbone"]}
    params, active = variables.pop("params"), recipe.method.active_terms
    terms = {name: term.init(term_key, recipe.data) for name, (_, term) in active.items()}
    state = TrainState(
        step=jnp.zeros((), jnp.int32),
        params=params,
        collections=variables,
        opt_state=recipe.method.optimizer.init(params),
        terms={name: state for name, state in terms.items() if state is not None},
        teacher=None,
    )
    return jax.tree.map(_without_key_type, state)


def _without_key_type(leaf: Array) -> Array:
    """NumPy cannot hold JAX's typed random keys. Their raw bits serve as keys just as well."""
    is_key = jnp.issubdtype(jnp.result_type(leaf), jax.dtypes.prng_key)
    return jax.random.key_data(leaf) if is_key else leaf
