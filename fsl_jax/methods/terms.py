"""The loss terms that `config.loss` can weigh. A method is a set of these."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from ml_collections import ConfigDict

from fsl_jax.data.loader import Batch
from fsl_jax.methods import losses
from fsl_jax.methods.bank import read_bank
from fsl_jax.methods.views.cutmix import Mix
from fsl_jax.methods.views.sets import ViewSet
from fsl_jax.models.heads import unit
from fsl_jax.models.network import Outputs


class Context(NamedTuple):
    """All that a term may read in one step."""

    outputs: Outputs  # Each [B, M, D].
    teacher: Outputs  # The same of the teacher; empty without one.
    batch: Batch
    views: ViewSet
    transforms: Array  # [B, M] labels of the views.
    mix: Mix | None
    bank: Array | None


Term = Callable[[Context, ConfigDict], Array]  # To a loss per copy, of which the mean is taken.


def _class(c: Context, config: ConfigDict) -> Array:
    logits, labels = c.outputs["class_logits"], c.batch.labels
    loss = losses.class_loss(logits, labels)
    if c.mix is not None:  # The label of Eq. 9 in the OSD paper.
        partners = losses.class_loss(logits, labels[c.mix.partners])
        loss = (1 - c.mix.pasted) * loss + c.mix.pasted * partners
    return loss[:, c.views.class_copies]


def _equivariance(c: Context, config: ConfigDict) -> Array:
    logits = c.outputs["transform_logits"]
    if "joint_logits" in c.outputs:
        # Given the image's class, so that with the class loss it makes the joint cross-entropy.
        pairs = c.outputs["joint_logits"].reshape(*logits.shape[:2], -1, logits.shape[-1])
        logits = jnp.take_along_axis(pairs, c.batch.labels[:, None, None, None], axis=2)[:, :, 0]
    loss = losses.equivariance_loss(logits, c.transforms)
    return loss[:, c.views.labelled_copies]


def _invariance(c: Context, config: ConfigDict) -> Array:
    assert c.bank is not None
    loss = losses.invariance_loss(
        unit(c.outputs["invariant"]),
        read_bank(c.bank, c.batch.rows),
        read_bank(c.bank, c.batch.negatives),
        temperature=config.invariance.temperature,
    )
    if c.mix is not None:  # A copy that shows another image too should not match the reference.
        whole = c.mix.pasted == 0
        loss *= whole / whole.mean()
    return loss


def _kl(output: str, c: Context, config: ConfigDict) -> Array:
    temperature = config.teacher.temperature
    return losses.kl_loss(c.outputs[output], c.teacher[output], temperature=temperature)


def _mse(output: str, c: Context, config: ConfigDict) -> Array:
    return losses.mse_loss(c.outputs[output], c.teacher[output])


TEACHER_TERMS: dict[str, Term] = {
    "kl_class": functools.partial(_kl, "class_logits"),
    "kl_transform": functools.partial(_kl, "transform_logits"),
    "mse_invariant": functools.partial(_mse, "invariant"),
    "mse_features": functools.partial(_mse, "features"),
}
TERMS: dict[str, Term] = {
    "class": _class,
    "equivariance": _equivariance,
    "invariance": _invariance,
    **TEACHER_TERMS,
}
