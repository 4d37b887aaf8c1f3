"""The papers' loss terms. losses.py has their equations."""

import dataclasses
from collections.abc import Callable
from operator import itemgetter

import jax
import jax.numpy as jnp
from jax import Array
from ml_collections import ConfigDict

from fsl_jax.data.split import Split
from fsl_jax.methods import losses
from fsl_jax.methods.method import Context, Metrics, Term
from fsl_jax.models.heads import HeadSpec, unit
from fsl_jax.models.network import Outputs
from fsl_jax.plugins import Registry


@dataclasses.dataclass(frozen=True)
class ClassTerm(Term):
    """Names each image's base class. With `joint`, its head names the transformation as well."""

    cosine_scale: float | None = None
    joint: bool = False

    def heads(self, classes: int, transforms: int) -> dict[str, HeadSpec]:
        return {"classifier": HeadSpec(classes, 0, self.cosine_scale, transforms * self.joint)}

    def __call__(self, context: Context, state: None) -> tuple[Array, None, Metrics]:
        logits, labels, mix = context.outputs["classifier"], context.batch.labels, context.mix
        loss = losses.class_loss(logits, labels)
        if mix is not None:  # This is the mixed label of Eq. 9 in the OSD paper.
            partners = losses.class_loss(logits, labels[mix.partners])
            loss = (1 - mix.pasted) * loss + mix.pasted * partners
        return loss[:, context.views.class_copies], state, {}


@dataclasses.dataclass(frozen=True)
class EquivarianceTerm(Term):
    """Names each copy's transformation, with a head of its own or with the `joint` classifier."""

    hidden_layers: int = 2
    joint: bool = False

    def heads(self, classes: int, transforms: int) -> dict[str, HeadSpec]:
        return {} if self.joint else {"equivariance_head": HeadSpec(transforms, self.hidden_layers)}

    def __call__(self, context: Context, state: None) -> tuple[Array, None, Metrics]:
        if self.joint:
            # Given the image's class, this and the class loss add up to the joint cross-entropy.
            labels = context.batch.labels[:, None, None, None]
            logits = jnp.take_along_axis(context.outputs["classifier_joint"], labels, 2)[:, :, 0]
        else:
            logits = context.outputs["equivariance_head"]
        loss = losses.equivariance_loss(logits, context.transforms)
        return loss[:, context.views.labelled_copies], state, {}


@dataclasses.dataclass(frozen=True)
class InvarianceTerm(Term):
    """Draws an image's copies together, and away from other images.

    Its state is IER's memory bank, [images, dimensions]: a running mean of each image's embedding.
    """

    dimensions: int = 64
    temperature: float = 1.0
    negatives: int = 6400
    momentum: float = 0.99
    hidden_layers: int = 2

    def heads(self, classes: int, transforms: int) -> dict[str, HeadSpec]:
        return {"invariance_head": HeadSpec(self.dimensions, self.hidden_layers)}

    def init(self, key: Array, data: Split) -> Array:
        return unit(jax.random.normal(key, (len(data.images), self.dimensions)))

    def __call__(self, context: Context, bank: Array) -> tuple[Array, Array, Metrics]:
        embeddings, rows = context.outputs["invariance_head"], context.batch.rows
        past, negatives = unit(bank[rows]), unit(bank[context.batch.negatives])
        loss = losses.invariance_loss(
            unit(embeddings), past, negatives, temperature=self.temperature
        )
        if context.mix is not None:  # A copy that shows two images should not match the reference.
            whole = context.mix.pasted == 0
            loss *= whole / whole.mean()
        # As in the authors' code, the bank takes the embedding before it is normalised.
        moved = self.momentum * bank[rows] + (1 - self.momentum) * embeddings[:, 0]
        # Without `stop_gradient`, JAX would make the scatter a dearer one that has a derivative.
        return loss, bank.at[rows].set(jax.lax.stop_gradient(moved)), {}


@dataclasses.dataclass(frozen=True)
class EpisodeTerm(Term):
    """Gives the queries of a batch from the `Episodes` sampler to the means of its support."""

    ways: int
    shots: int
    by_angle: bool
    scale: float = 10.0

    def __call__(self, context: Context, state: None) -> tuple[Array, None, Metrics]:
        features = context.outputs["features"].mean(axis=1)
        features = features.reshape(self.ways, -1, features.shape[-1])
        prototypes, queries = features[:, : self.shots].mean(axis=1), features[:, self.shots :]
        if self.by_angle:
            logits = unit(queries) @ unit(prototypes).T
        else:  # The mean, and not the sum, lets one scale serve any number of features.
            logits = -jnp.mean((queries[:, :, None] - prototypes) ** 2, axis=-1)
        labels = jnp.arange(self.ways)
        accuracy = jnp.mean(logits.argmax(axis=-1) == labels[:, None])
        return losses.class_loss(self.scale * logits, labels), state, {"accuracy": accuracy}


@dataclasses.dataclass(frozen=True)
class DistillationTerm(Term):
    """Matches an `output` of the teacher: by KL at a `temperature`, or else by squared error."""

    output: Callable[[Outputs], Array]
    temperature: float | None = None

    needs_teacher = True

    def __call__(self, context: Context, state: None) -> tuple[Array, None, Metrics]:
        student, teacher = self.output(context.outputs), self.output(context.teacher)
        if self.temperature is None:
            return losses.mse_loss(student, teacher), state, {}
        return losses.kl_loss(student, teacher, temperature=self.temperature), state, {}


def transform_logits(outputs: Outputs) -> Array:
    """The equivariance head's logits, or the marginal of a joint classifier."""
    if "classifier_joint" in outputs:
        return jax.nn.logsumexp(outputs["classifier_joint"], axis=-2)
    return outputs["equivariance_head"]


def _joint(c: ConfigDict) -> bool:
    return c.model.joint_labels and bool(c.loss.equivariance)


# Each makes its term from the config. `config.loss` has the weights, under the same names.
TERMS = Registry[Callable[[ConfigDict], Term]](
    "loss term",
    {
        "class": lambda c: ClassTerm(c.model.cosine_scale, _joint(c)),
        "equivariance": lambda c: EquivarianceTerm(c.model.head_layers, _joint(c)),
        "invariance": lambda c: InvarianceTerm(**c.invariance, hidden_layers=c.model.head_layers),
        "euclidean_episode": lambda c: EpisodeTerm(c.episode.ways, c.episode.shots, by_angle=False),
        "cosine_episode": lambda c: EpisodeTerm(c.episode.ways, c.episode.shots, by_angle=True),
        "kl_class": lambda c: DistillationTerm(itemgetter("classifier"), c.teacher.temperature),
        "kl_transform": lambda c: DistillationTerm(transform_logits, c.teacher.temperature),
        "mse_invariant": lambda c: DistillationTerm(itemgetter("invariance_head")),
        "mse_features": lambda c: DistillationTerm(itemgetter("features")),
    },
)
