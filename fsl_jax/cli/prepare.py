"""Check a data set's images and store them for training and scoring."""

import argparse

import fsl_jax


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", help="cifar_fs, fc100, cifar100, or glyphs (synthetic)")
    parser.add_argument(
        "--source",
        metavar="FILE_OR_FOLDER",
        help="CIFAR-100 as class folders or an official archive (default: download it)",
    )


def run(args: argparse.Namespace) -> None:
    store = fsl_jax.prepare(args.name, args.source, data_dir=args.data_dir)
    print(f"{store.name} is ready in {store.folder} (fingerprint {store.fingerprint[:12]})")
    for name, split in store.splits.items():
        print(f"  {name:5} {len(split.classes):4} classes {len(split.images):7,} images")
    if not store.complete:
        print("This copy lacks some of the benchmark's images. Every score on it will say so.")
