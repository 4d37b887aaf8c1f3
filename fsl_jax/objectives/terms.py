"""The loss terms that `config.loss` can weigh. A method is a set of these."""

from collections.abc import Callable
from typing import NamedTuple

from jax import Array
from ml_collections import ConfigDict

from fsl_jax.data.loader import Batch
from fsl_jax.models.network import Outputs
from fsl_jax.objectives import losses
from fsl_jax.objectives.bank import read_bank, unit


class Context(NamedTuple):
    """All that a term may read in one step."""

    outputs: Outputs  # Each [B, M, D].
    batch: Batch
    transforms: Array  # [B, M] labels of the views.
    bank: Array | None


Term = Callable[[Context, ConfigDict], Array]  # To a loss per copy, [B, M].


def _class(c: Context, config: ConfigDict) -> Array:
    return losses.class_loss(c.outputs["class_logits"], c.batch.labels)


def _equivariance(c: Context, config: ConfigDict) -> Array:
    return losses.equivariance_loss(c.outputs["transform_logits"], c.transforms)


def _invariance(c: Context, config: ConfigDict) -> Array:
    assert c.bank is not None
    return losses.invariance_loss(
        unit(c.outputs["invariant"]),
        read_bank(c.bank, c.batch.rows),
        read_bank(c.bank, c.batch.negatives),
        temperature=config.invariance.temperature,
    )


TERMS: dict[str, Term] = {"class": _class, "equivariance": _equivariance, "invariance": _invariance}
