"""Train on the base classes, then score on the test classes. The same command resumes."""

import argparse

import fsl_jax
from fsl_jax.cli.display import format_results


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--config",
        required=True,
        metavar="NAME[:DATA[,OPTION]]",
        help="demo, fast, rfs, rfs_distill, ier, ier_distill, osd, ier_osd, pretext, "
        "protonet, meta_baseline, cifar100_supervised or a Python file, then the data and "
        "options: fast:cifar_fs,long",
    )
    parser.add_argument("--workdir", required=True, metavar="FOLDER", help="the run's own folder")
    parser.epilog = "Change any key with --config.KEY=VALUE, such as --config.loss.invariance=0."


def run(args: argparse.Namespace) -> None:
    config = fsl_jax.load_config(args.config, args.overrides)
    results = fsl_jax.train(config, args.workdir, data_dir=args.data_dir)
    if results:
        print(format_results(results))
    print(f"The model is in {args.workdir}")
