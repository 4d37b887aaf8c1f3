"""Train on the base classes, then score on the test classes. The same command resumes."""

import argparse
from collections.abc import Sequence

import fsl_jax
from fsl_jax.cli.display import format_results
from fsl_jax.errors import InputError

_PREFIX = "--config."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--config",
        required=True,
        metavar="NAME[:DATA[,OPTION]]",
        help="demo, rfs, ier or a Python file, then the data and options: ier:cifar_fs,small",
    )
    parser.add_argument("--workdir", required=True, metavar="FOLDER", help="the run's own folder")
    parser.epilog = "Change any key with --config.KEY=VALUE, such as --config.loss.invariance=0."


def take_overrides(arguments: Sequence[str]) -> tuple[dict[str, str], list[str]]:
    """Parts `--config.KEY=VALUE`, which argparse cannot declare, from the other arguments."""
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


def run(args: argparse.Namespace) -> None:
    config = fsl_jax.load_config(args.config, args.overrides)
    results = fsl_jax.train(config, args.workdir, data_dir=args.data_dir)
    if results:
        print(format_results(results))
    print(f"The model is in {args.workdir}")
