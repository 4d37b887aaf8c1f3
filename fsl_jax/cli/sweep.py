"""Train configs over seeds and values, and write one table of their scores."""

import argparse
import re

import fsl_jax
from fsl_jax.cli.reproduce import add_dry_run


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    several = "as for train; repeat it to compare methods"
    add("--config", required=True, action="append", metavar="NAME[:DATA[,OPTION]]", help=several)
    add("--workdir", required=True, metavar="FOLDER", help="for the runs and table.md, .csv, .tex")
    add("--seeds", type=int, default=3, metavar="N", help="runs of each row (default: 3)")
    add(
        "--vary",
        action="extend",
        nargs="+",
        default=[],
        metavar="KEY=A,B",
        help="a row for each value; repeat it for every combination. Put a list in brackets, as "
        "in model.widths=[8,8,16,16],[16,16,32,32]",
    )
    add_dry_run(parser)
    parser.epilog = "Change a key in every run with --config.KEY=VALUE."


def run(args: argparse.Namespace) -> None:
    vary = {}
    for text in args.vary:
        key, _, values = text.removeprefix("config.").partition("=")
        if not values or key in vary:
            raise fsl_jax.InputError(
                f"give each key once, as in --vary=epochs=10,20, not '{text}'."
            )
        vary[key] = [each.strip() for each in re.findall(r" *[\[(].*?[\])]|[^,]+", values)]
    args.vary = vary
    print(fsl_jax.sweep(**vars(args)), end="")
