"""The papers' losses. Each returns a value for each of the M copies of the B images."""

import jax
import jax.numpy as jnp
import optax
from jax import Array


def class_loss(logits: Array, labels: Array) -> Array:
    """Cross-entropy per copy, [B, M], of [B, M, classes] logits against each image's label, [B]."""
    labels = jnp.broadcast_to(labels[:, None], logits.shape[:2])
    return optax.softmax_cross_entropy_with_integer_labels(logits, labels)


def equivariance_loss(logits: Array, transforms: Array) -> Array:
    """Cross-entropy per copy, [B, M]; its mean is Eq. 2 of Rizve et al. (2021).

    Args:
        logits: [B, M, transformations].
        transforms: [B, M] the transformation that made each copy.
    """
    return optax.softmax_cross_entropy_with_integer_labels(logits, transforms)


def invariance_loss(v: Array, past: Array, negatives: Array, *, temperature: float) -> Array:
    """Contrastive loss per copy, [B, M]; its mean is Eq. 3 of Rizve et al. (2021).

    Args:
        v: [B, M, D] unit embeddings; copy 0 is the untransformed image.
        past: [B, D] unit bank rows of the same images.
        negatives: [N, D] unit bank rows of other images.
    """
    # Copy 0 would match itself trivially, so its reference comes from the bank.
    reference = jnp.broadcast_to(v[:, :1], v.shape).at[:, 0].set(past)
    positive = jnp.sum(v * reference, axis=-1) / temperature
    # Accelerators would otherwise round these float32 products to bfloat16 or TF32.
    similarity = jnp.matmul(v, negatives.T, precision="highest")
    negative = jax.nn.logsumexp(similarity / temperature, axis=-1)
    return jax.nn.softplus(negative - positive)


def kl_loss(student: Array, teacher: Array, *, temperature: float) -> Array:
    """T² · KL(teacher ‖ student) of softened [B, M, K] logits, per copy.

    Its mean is each KL of Eq. 4 in Rizve et al. (2021), and that of Eq. 7 in the OSD paper. The
    factor T² keeps the size of the gradient the same at any temperature.
    """
    log_q, log_p = (jax.nn.log_softmax(logits / temperature) for logits in (student, teacher))
    return temperature**2 * optax.losses.kl_divergence_with_log_targets(log_q, log_p)


def mse_loss(student: Array, teacher: Array) -> Array:
    """Mean squared error of [B, M, D] vectors, per copy; its mean is the L2 of that Eq. 4."""
    return optax.losses.squared_error(student, teacher).mean(axis=-1)
