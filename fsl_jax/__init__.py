"""Few-shot image classification in JAX.

config = fsl_jax.load_config("ier:cifar_fs,small")
fsl_jax.train(config, "runs/ier")
fsl_jax.evaluate("runs/ier", shots=(1, 5))
"""

import importlib
from typing import TYPE_CHECKING, Any

from fsl_jax.errors import InputError

if TYPE_CHECKING:
    from fsl_jax.apps.classify.commands import classify, embed
    from fsl_jax.apps.classify.estimator import FewShotClassifier
    from fsl_jax.apps.report.report import report
    from fsl_jax.apps.reproduce.reproduction import reproduce
    from fsl_jax.apps.train.run import train
    from fsl_jax.config import load_config
    from fsl_jax.data.datasets import prepare
    from fsl_jax.evaluation.evaluate import evaluate
    from fsl_jax.hosts import join_hosts
    from fsl_jax.methods.views.preview import make_copies
    from fsl_jax.models.convert import convert
    from fsl_jax.models.export import load_model
    from fsl_jax.training.logs import read_metrics

__version__ = "0.2.0"
__all__ = [
    "FewShotClassifier",
    "InputError",
    "classify",
    "convert",
    "embed",
    "evaluate",
    "join_hosts",
    "load_config",
    "load_model",
    "make_copies",
    "prepare",
    "read_metrics",
    "report",
    "reproduce",
    "train",
]

# Imported on first use: JAX takes seconds to load, and `--help` should not.
_HOMES = {
    "FewShotClassifier": "apps.classify.estimator",
    "classify": "apps.classify.commands",
    "convert": "models.convert",
    "embed": "apps.classify.commands",
    "evaluate": "evaluation.evaluate",
    "join_hosts": "hosts",
    "load_config": "config",
    "load_model": "models.export",
    "make_copies": "methods.views.preview",
    "prepare": "data.datasets",
    "read_metrics": "training.logs",
    "report": "apps.report.report",
    "reproduce": "apps.reproduce.reproduction",
    "train": "apps.train.run",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
