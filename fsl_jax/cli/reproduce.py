"""Train the rows of the papers' tables, and write our figures beside theirs."""

import argparse

import fsl_jax


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "tables",
        nargs="+",
        metavar="TABLE",
        help="ier_table1 to 8 and 11 to 13, ier_figure4 to 6, osd_table1 and 2, or all",
    )
    add("--workdir", required=True, metavar="FOLDER", help="tables in one folder share their runs")
    add("--small", action="store_true", help="a scale for CPUs, not comparable with the papers")
    add_dry_run(parser)
    add("--data", metavar="NAME[,NAME]", help="train only the rows on these data sets")
    parser.epilog = "Change a key in every run with --config.KEY=VALUE, such as --config.seed=1."


def add_dry_run(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--dry_run", action="store_true", help="only print each command and its cost in FLOPs")
    add("--hours", action="store_true", help="with --dry_run, time a few steps of each run here")


def run(args: argparse.Namespace) -> None:
    text = fsl_jax.reproduce(
        args.tables,
        args.workdir,
        small=args.small,
        dry_run=args.dry_run,
        hours=args.hours,
        data=None if args.data is None else args.data.split(","),
        overrides=args.overrides,
        data_dir=args.data_dir,
    )
    print(text, end="")
