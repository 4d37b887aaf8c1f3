"""The `--config.KEY=VALUE` flags, which argparse cannot declare."""

from collections.abc import Sequence

from fsl_jax.errors import InputError, log

_PREFIX = "--config."


def take_overrides(arguments: Sequence[str]) -> tuple[dict[str, str], list[str]]:
    """Separates the overrides from the other arguments. Of two for one key, the later counts."""
    overrides, others = dict[str, str](), []
    for argument in arguments:
        key, equals, value = argument.partition("=")
        if not key.startswith(_PREFIX):
            others.append(argument)
        elif equals:
            if (earlier := overrides.get(name := key.removeprefix(_PREFIX), value)) != value:
                log.info(f"{key} is given twice: {value} overrides {earlier}.")
            overrides[name] = value
        else:
            raise InputError(f"{key} needs its value after an equals sign: {key}=VALUE.")
    return overrides, others
