"""Write one HTML page about some runs: curves, scores, confusion and mistakes."""

import argparse

import fsl_jax


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("workdirs", nargs="+", metavar="WORKDIR")
    add("--output", required=True, metavar="FILE.html")
    add("--episodes", type=int, help="for every figure (default: the fewest of any run)")


def run(args: argparse.Namespace) -> None:
    fsl_jax.report(**vars(args))
    print(f"The report is in {args.output}")
