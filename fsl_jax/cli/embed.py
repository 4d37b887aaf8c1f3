"""Write the features of images."""

import argparse

import fsl_jax
from fsl_jax.cli.choices import MODEL, add_cache


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--model", required=True, help=MODEL)
    add("--images", required=True, metavar="FOLDER_OR_FILE")
    add("--output", required=True, metavar="FILE.npz", help="arrays `paths` and `features`")
    add_cache(parser)


def run(args: argparse.Namespace) -> None:
    images, unreadable, _ = fsl_jax.embed(**vars(args))
    print(f"Embedded {images - unreadable:,} images into {args.output}")
    if unreadable:
        print(f"{unreadable:,} could not be read, and are listed there as `unreadable`.")
