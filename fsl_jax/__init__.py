"""Few-shot image classification in JAX.

config = fsl_jax.load_config("ier:cifar_fs,small")
fsl_jax.train(config, "runs/ier")
fsl_jax.evaluate("runs/ier", shots=(1, 5))
"""

import importlib
from typing import TYPE_CHECKING, Any

from fsl_jax.errors import InputError

__version__ = "0.2.0"

# Each function is imported on first use, because JAX takes seconds to load and `--help` should not.
_MODULES = {
    "FewShotClassifier": "apps.classify.estimator",
    "classify": "apps.classify.commands",
    "convert": "apps.convert",
    "embed": "apps.classify.embed",
    "evaluate": "evaluation.evaluate",
    "fit": "training.fit",
    "join_hosts": "hosts",
    "load_config": "config",
    "load_model": "training.saved",
    "load_plugin": "plugins",
    "make_copies": "methods.views.preview",
    "prepare": "data.datasets",
    "read_metrics": "training.logs",
    "report": "apps.report.report",
    "reproduce": "apps.reproduce.reproduction",
    "score": "evaluation.scoring",
    "sweep": "apps.sweep.sweep",
    "train": "apps.train.run",
}
__all__ = ["InputError", *_MODULES]

if TYPE_CHECKING:
    from fsl_jax.apps.classify.commands import classify as classify
    from fsl_jax.apps.classify.embed import embed as embed
    from fsl_jax.apps.classify.estimator import FewShotClassifier as FewShotClassifier
    from fsl_jax.apps.convert import convert as convert
    from fsl_jax.apps.report.report import report as report
    from fsl_jax.apps.reproduce.reproduction import reproduce as reproduce
    from fsl_jax.apps.sweep.sweep import sweep as sweep
    from fsl_jax.apps.train.run import train as train
    from fsl_jax.config import load_config as load_config
    from fsl_jax.data.datasets import prepare as prepare
    from fsl_jax.evaluation.evaluate import evaluate as evaluate
    from fsl_jax.evaluation.scoring import score as score
    from fsl_jax.hosts import join_hosts as join_hosts
    from fsl_jax.methods.views.preview import make_copies as make_copies
    from fsl_jax.plugins import load_plugin as load_plugin
    from fsl_jax.training.fit import fit as fit
    from fsl_jax.training.logs import read_metrics as read_metrics
    from fsl_jax.training.saved import load_model as load_model


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
