"""Write the features of images."""

import argparse

import fsl_jax
from fsl_jax.cli.choices import MODEL, add_cache


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--model", required=True, help=MODEL)
    add("--images", metavar="FOLDER_OR_FILE")
    add("--data", help="in place of --images, labelled data as for evaluate")
    add("--split", help="of that data, as for evaluate")
    add("--output", required=True, metavar="FILE.npz", help="arrays `features`, `paths`, `labels`")
    add_cache(parser)


def run(args: argparse.Namespace) -> None:
    images, unreadable, _ = fsl_jax.embed(**vars(args))
    print(f"Embedded {images - unreadable:,} images into {args.output}")
    if unreadable:
        print(f"{unreadable:,} could not be read, and are listed there as `unreadable`.")
