"""Orbax checkpoints of the whole train state."""

from pathlib import Path

import jax
import jax.numpy as jnp
import orbax.checkpoint as ocp

from fsl_jax.errors import InputError
from fsl_jax.training.recipe import Recipe
from fsl_jax.training.state import TrainState, abstract_state, initial_state


def open_checkpoints(folder: Path) -> ocp.CheckpointManager:
    """Keeps the newest two. Saves run in the background, and leaving a `with` waits for them."""
    options = ocp.CheckpointManagerOptions(
        preservation_policy=ocp.checkpoint_managers.LatestN(2), cleanup_tmp_directories=True
    )
    return ocp.CheckpointManager(folder.resolve(), options=options)


def restore_or_start(checkpoints: ocp.CheckpointManager, recipe: Recipe) -> TrainState:
    step = checkpoints.latest_step()
    if step is None:
        return initial_state(recipe)
    like = abstract_state(recipe)
    try:
        return checkpoints.restore(step, args=ocp.args.StandardRestore(like))
    except (OSError, ValueError, KeyError) as error:
        raise InputError(
            f"cannot read the checkpoint {checkpoints.directory / str(step)} "
            f"({type(error).__name__}). Move it away to continue from the one before."
        ) from error


def save(checkpoints: ocp.CheckpointManager, state: TrainState) -> None:
    """Saves, unless that would push out good state for one that has diverged."""
    step = int(state.step)
    if not _is_finite(state):
        raise FloatingPointError(f"the weights are not finite after step {step}.")
    checkpoints.save(step, args=ocp.args.StandardSave(state))


@jax.jit
def _is_finite(state: TrainState) -> jax.Array:
    return jnp.array([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(state)]).all()
