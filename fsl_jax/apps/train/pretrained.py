"""Fits a pretrained model into a run, as its start or as its teacher."""

import copy
import dataclasses

import numpy as np
from ml_collections import ConfigDict
from scipy.optimize import linear_sum_assignment

from fsl_jax.data.split import Split
from fsl_jax.evaluation.encoder import base_logits
from fsl_jax.keys import KEYS
from fsl_jax.models.backbones import describe_backbone
from fsl_jax.models.model import Model


def shaped_like(config: ConfigDict, start: Model) -> ConfigDict:
    """The config with the backbone and the normalisation that `start`'s weights need."""
    config, backbone = copy.deepcopy(config), describe_backbone(start.network.backbone)
    # Dropout has no weights, so the config still decides it.
    dropout = "drop_rate", "dropblock_ramp_steps"
    arguments = {key: value for key, value in backbone["arguments"].items() if key not in dropout}
    with config.unlocked():
        for key in [key for key in config.model if f"model.{key}" not in KEYS]:
            del config.model[key]  # It is an argument of the backbone that is replaced.
        config.model.update({"backbone": backbone["backbone"], "widths": ()} | arguments)
    config.data.update(mean=start.preprocessing.mean, std=start.preprocessing.std)
    return config


def in_class_order(teacher: Model, split: Split, data: str) -> Model:
    """A converted checkpoint's classes are in the order of its authors' files, which it does not
    record. Each of its outputs is given to the class whose images it answers to most."""
    origin = teacher.origin
    converted = "imported" in origin and origin["data"]["name"] == data
    if not converted or len(teacher.classes) != len(split.classes):
        return teacher
    sample = split.first(32)
    answers = np.add.reduceat(base_logits(teacher, sample), sample.starts) / sample.counts[:, None]
    _, order = linear_sum_assignment(answers, maximize=True)
    variables = copy.deepcopy(teacher.variables)
    head = variables["params"]["classifier"]["output"]
    head.update(kernel=head["kernel"][:, order], bias=head["bias"][order])
    return dataclasses.replace(teacher, variables=variables, classes=split.classes)
