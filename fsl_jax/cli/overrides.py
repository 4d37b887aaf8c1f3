"""The `--config.KEY=VALUE` flags, which argparse cannot declare."""

from collections.abc import Sequence

from fsl_jax.errors import InputError

_PREFIX = "--config."


def take_overrides(arguments: Sequence[str]) -> tuple[dict[str, str], list[str]]:
    """Parts them from the other arguments."""
    overrides, others = {}, []
    for argument in arguments:
        key, equals, value = argument.partition("=")
        if not key.startswith(_PREFIX):
            others.append(argument)
        elif equals:
            overrides[key.removeprefix(_PREFIX)] = value
        else:
            raise InputError(f"{key} needs its value after an equals sign: {key}=VALUE.")
    return overrides, others
