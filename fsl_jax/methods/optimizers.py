"""The optimisers that `config.optimizer.name` can name."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array
from ml_collections import ConfigDict

from fsl_jax.plugins import Registry

# The quintic of Jordan et al. (2024). It leaves singular values near 1, not at 1, in few steps.
_QUINTIC = 3.4445, -4.7750, 2.0315
_NEWTON_SCHULZ_STEPS = 5


def _sgd(settings: ConfigDict, schedule: optax.Schedule) -> optax.GradientTransformation:
    """PyTorch's SGD: decay joins the gradient, before momentum, for every parameter."""
    return optax.chain(
        optax.add_decayed_weights(settings.weight_decay),
        optax.sgd(schedule, settings.momentum, nesterov=settings.nesterov),
    )


def _adamw(settings: ConfigDict, schedule: optax.Schedule) -> optax.GradientTransformation:
    return optax.adamw(
        schedule, settings.momentum, weight_decay=settings.weight_decay, nesterov=settings.nesterov
    )


def _muon(settings: ConfigDict, schedule: optax.Schedule) -> optax.GradientTransformation:
    """Muon (Jordan et al., 2024) for the convolutions, and AdamW for all other parameters."""
    muon = optax.chain(
        optax.trace(settings.momentum, nesterov=settings.nesterov),
        optax.stateless_with_tree_map(lambda update, _: orthogonalise(update)),
        optax.add_decayed_weights(settings.weight_decay),
        optax.scale_by_learning_rate(schedule),
    )
    adamw = _adamw(settings, lambda step: settings.adamw_factor * schedule(step))

    def labels(params: Any) -> Any:
        return jax.tree.map(lambda leaf: "muon" if leaf.ndim == 4 else "adamw", params)

    return optax.partition({"muon": muon, "adamw": adamw}, labels)


# Each is given `config.optimizer` and the learning rate's schedule.
OPTIMIZERS = Registry[Callable[[ConfigDict, optax.Schedule], optax.GradientTransformation]](
    "optimiser", {"sgd": _sgd, "adamw": _adamw, "muon": _muon}
)


def make_optimizer(settings: ConfigDict, schedule: optax.Schedule) -> optax.GradientTransformation:
    optimizer, factor = OPTIMIZERS[settings.name](settings, schedule), settings.backbone_factor
    if factor == 1:
        return optimizer

    def is_backbone(params: Any) -> dict[str, bool]:
        return {name: name == "backbone" for name in params}

    return optax.chain(optimizer, optax.masked(optax.scale(factor), is_backbone))


def orthogonalise(kernel: Array) -> Array:
    """Brings the singular values of a kernel, as a [fan-in, outputs] matrix, close to 1.

    It gives what the Newton-Schulz iteration of `optax.contrib.muon` gives. But that is a loop,
    at each turn of which a GPU waits for the host, and it multiplies the whole matrix ten times.
    Here the steps run on the small Gram matrix, which takes 40% of the FLOPs for a 3×3 kernel.
    """
    matrix = kernel.reshape(-1, kernel.shape[-1])
    wide = len(matrix) < matrix.shape[1]
    x = matrix.T if wide else matrix
    x /= jnp.linalg.norm(x) + 1e-8
    a, b, c = _QUINTIC
    # Rounding to TF32 or bfloat16 would give the Gram matrix negative eigenvalues, which explode.
    with jax.default_matmul_precision("highest"):
        gram, factors = x.T @ x, []
        for _ in range(_NEWTON_SCHULZ_STEPS):
            factor = a * jnp.eye(len(gram)) + b * gram + c * (gram @ gram)
            gram = factor @ gram @ factor
            factors.append(factor)
        x = jnp.linalg.multi_dot([x, *factors])
    return (x.T if wide else x).reshape(kernel.shape)
