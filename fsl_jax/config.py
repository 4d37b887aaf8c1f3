"""Turns `ier:cifar_fs,small` and overrides into a config, and checks its values."""

import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from fsl_jax import configs, files
from fsl_jax.errors import InputError, choose, unknown
from fsl_jax.keys import KEYS, NOT_NEGATIVE
from fsl_jax.plugins import errors_in, run_file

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
        config = _run_config_file(path := files.local_path(name), argument)
        if "file" in config:
            config.file = str(path.resolve())
    else:
        for key in overrides or ():  # Building the config imports JAX, which takes seconds.
            _check_key(key, KEYS)
        shipped = {file.stem: file for file in Path(configs.__file__).parent.glob("[!_]*.py")}
        config = _run_config_file(choose("config", name, dict(sorted(shipped.items()))), argument)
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


def _run_config_file(path: Path, argument: str) -> ConfigDict:
    get_config = run_file(path).get("get_config", lambda *_: None)
    with errors_in(path):
        config = get_config(argument) if argument else get_config()
    if not isinstance(config, ConfigDict):
        raise InputError(f"{path} needs a get_config() that returns a ConfigDict.")
    return config.lock()


def _check_key(key: str, keys: Collection[str]) -> None:
    if key == "data.name":  # Other keys follow from it.
        raise InputError("name the data after the config's colon, as in ier:fc100.")
    if key not in keys:
        related = [known for known in keys if key in known.split(".")]
        raise unknown("config key", key, related or keys)


def _override(config: ConfigDict, key: str, value: Any) -> None:
    _check_key(key, flatten(config.to_dict()))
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


def check_values(config: ConfigDict) -> None:
    """Refuses values that no run could use. The keys that a user's file adds may have any."""
    values = flatten(config.to_dict())
    if missing := [name for name in KEYS if name not in values]:
        raise InputError(f"the config has no {missing[0]}. Build it from a shipped one.")
    rules = {f"loss.{term}": NOT_NEGATIVE for term in config.loss}
    for name, rule in (rules | {name: key.rule for name, key in KEYS.items()}).items():
        try:
            valid = rule.holds(values[name])
        except TypeError:
            valid = False
        if not valid:
            raise InputError(f"config.{name} must be {rule.words}, not {values[name]!r}.")
    if not any(config.loss.values()):
        raise InputError("every weight in config.loss is 0, so there is nothing to train.")
