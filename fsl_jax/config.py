"""Turns `ier:cifar_fs,small` and overrides into a config, and checks its values."""

import math
import os
import runpy
import traceback
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from fsl_jax import configs, files
from fsl_jax.errors import InputError, choose, unknown

_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}
_KINDS = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    tuple: "numbers with commas between them",
    str: "text",
}


def load_config(spec: str, overrides: Mapping[str, Any] | None = None) -> ConfigDict:
    """Builds a config, locked so that a misspelt key is an error.

    Args:
        spec: a shipped name or a Python file, then `:DATA[,OPTION...]`.
        overrides: values by dotted key, such as `{"loss.invariance": 0}`. Text is parsed as on
            the command line.
    """
    name, _, argument = spec.partition(":")
    if name.endswith(".py"):
        path = files.local_path(name)
        if not path.is_file():
            raise InputError(f"the config file {path} does not exist.")
    else:
        shipped = sorted(Path(configs.__file__).parent.glob("[!_]*.py"))
        path = choose("config", name, {file.stem: file for file in shipped})
    config = _run_file(path, argument)
    for key, value in (overrides or {}).items():
        _override(config, key, value)
    check_values(config)
    return config


def flatten(tree: Mapping[str, Any]) -> dict[str, Any]:
    """The leaves of nested dicts, by dotted key."""
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        if isinstance(value, Mapping):
            flat |= {f"{key}.{inner}": leaf for inner, leaf in flatten(value).items()}
        else:
            flat[key] = value
    return flat


def _run_file(path: Path, argument: str) -> ConfigDict:
    try:
        get_config = runpy.run_path(str(path)).get("get_config", lambda *_: None)
        config = get_config(argument) if argument else get_config()
    except InputError:
        raise
    except Exception as error:  # The file is the user's input, whatever it raises.
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}" for frame in frames if frame.filename == str(path)]
        cause = " ".join(str(error).replace("\\n", " ").split())
        raise InputError(f"{path}{''.join(lines[-1:])}: {type(error).__name__}: {cause}") from error
    if not isinstance(config, ConfigDict):
        raise InputError(f"{path} needs a get_config() that returns a ConfigDict.")
    return config.lock()


def _override(config: ConfigDict, key: str, value: Any) -> None:
    if key == "data.name":  # Other keys follow from it.
        raise InputError(f"name the data after the config's colon, as in ier:{value}.")
    keys = flatten(config.to_dict())
    if key not in keys:
        related = [known for known in keys if key in known.split(".")]
        raise unknown("config key", key, related or keys)
    group, _, leaf = key.rpartition(".")
    node = config[group] if group else config
    kind = node.get_type(leaf)
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    try:
        node[leaf] = _parse(value, kind) if isinstance(value, str) else value
    except (ValueError, TypeError, KeyError) as error:
        expected = _KINDS.get(kind, kind.__name__)
        raise InputError(f"config.{key} must be {expected}, not {value!r}.") from error


def _parse(text: str, kind: type) -> Any:
    if text == "None":
        return None
    if kind is bool:
        return _BOOLEANS[text.lower()]
    if kind is tuple:
        items = [item.strip() for item in text.strip("()[] ").split(",")]
        return tuple(int(item) if item.isdigit() else float(item) for item in items if item)
    return kind(text)


Rule = tuple[str, Callable[[Any], bool]]


def _whole(least: int, most: int | None = None) -> Rule:
    words = f"a whole number from {least}{f' to {most}' if most else ''}"
    return words, lambda x: isinstance(x, int) and least <= x <= (most or 2**31 - 1)


def _optional(rule: Rule) -> Rule:
    return f"None or {rule[0]}", lambda x: x is None or rule[1](x)


def _each(rule: Rule, length: int | None = None) -> Rule:
    words = f"{length or 'a list of'} values, each {rule[0]}"
    return words, lambda xs: length in (None, len(xs)) and all(map(rule[1], xs))


_POSITIVE: Rule = "above 0", lambda x: 0 < x < math.inf
_NOT_NEGATIVE: Rule = "0 or more", lambda x: 0 <= x < math.inf
_BELOW_ONE: Rule = "at least 0 and below 1", lambda x: 0 <= x < 1
_UP_TO_ONE: Rule = "from 0 to 1", lambda x: 0 <= x <= 1

# By key or by whole group. `eval`'s protocol is checked by fewshot.protocol, as for `evaluate`.
_RULES: dict[str, Rule] = {
    "seed": _whole(0),
    "epochs": _whole(1),
    "batch_size": _whole(1),
    "max_steps": _optional(_whole(0)),
    "checkpoint_every": _whole(1),
    "log_every": _whole(1),
    "steps_per_call": _optional(_whole(1, 1000)),
    "init": _optional(("a model", bool)),
    "remat": _optional(("true or false", lambda x: isinstance(x, bool))),
    "data.image_size": _whole(16, 1024),
    "data.split_seed": _whole(0),
    "data.class_depth": _optional(_whole(1)),
    "data.workers": _optional(_whole(0, 1000)),
    "data.images_per_class": _optional(_whole(1)),
    "data.mean": _each(_UP_TO_ONE, 3),
    "data.std": _each(_POSITIVE, 3),
    "augment.padding": _whole(0),
    "augment.jitter": _UP_TO_ONE,
    "sampling.copies": _optional(_whole(1)),
    "sampling.transformed_share": _UP_TO_ONE,
    "cutmix.share": _UP_TO_ONE,
    "cutmix.alpha": _POSITIVE,
    "model.widths": _each(_whole(1), 4),
    "model.drop_rate": _BELOW_ONE,
    "model.dropblock_ramp_steps": _whole(1),
    "model.head_layers": _whole(0),
    "model.cosine_scale": _optional(_POSITIVE),
    "loss": _NOT_NEGATIVE,
    "invariance.dimensions": _whole(1),
    "invariance.temperature": _POSITIVE,
    "invariance.negatives": _whole(1),
    "invariance.momentum": _UP_TO_ONE,
    "teacher.temperature": _POSITIVE,
    "teacher.path": _optional(("a folder", bool)),
    "teacher.generations": _whole(1, 100),
    "teacher.decay": _UP_TO_ONE,
    "optimizer.learning_rate": _NOT_NEGATIVE,
    "optimizer.momentum": _BELOW_ONE,
    "optimizer.weight_decay": _NOT_NEGATIVE,
    "optimizer.adamw_factor": _NOT_NEGATIVE,
    "optimizer.warmup_share": _BELOW_ONE,
    "optimizer.decay_share": ("above 0 and at most 1", lambda x: 0 < x <= 1),
    "optimizer.decay_epochs": _each(_whole(1)),
    "optimizer.decay_factor": _UP_TO_ONE,
    "optimizer.cosine_floor": _UP_TO_ONE,
    "eval.episodes": _whole(0),
    **dict.fromkeys(("eval.ways", "eval.shots", "eval.queries"), ("anything", lambda _: True)),
    "eval.every": _whole(0),
    "eval.val_images_per_class": _optional(_whole(1)),
}


def check_values(config: ConfigDict) -> None:
    """Refuses values that no run could use. Needs neither the data nor JAX."""
    values = flatten(config.to_dict())
    for key in _RULES:
        if key not in config and key not in values:
            raise InputError(f"the config has no {key}. Build it from a shipped one.")
    for key, value in values.items():
        words, holds = _RULES.get(key) or _RULES.get(key.split(".")[0]) or ("given", _is_given)
        try:
            valid = holds(value)
        except TypeError:
            valid = False
        if not valid:
            raise InputError(f"config.{key} must be {words}, not {value!r}.")
    if not any(config.loss.values()):
        raise InputError("every weight in config.loss is 0, so there is nothing to train.")


def _is_given(value: Any) -> bool:
    return value is not None
