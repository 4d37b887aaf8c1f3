"""Name the class of each image, from a few labelled ones."""

import argparse

import fsl_jax
from fsl_jax.cli import choices


def add_arguments(parser: argparse.ArgumentParser) -> None:
    choices.add_arguments(parser, "cosine, centred, 2 views")
    add = parser.add_argument
    labelled = "a folder of images for each class, or a CSV file with the columns image and label"
    add("--support", required=True, metavar="FOLDER_OR_CSV", help=labelled)
    add("--images", required=True, metavar="FOLDER_OR_FILE", help="the images to classify")
    add("--output", required=True, metavar="FILE.csv", help="their labels and probabilities")
    add("--sheet", metavar="FILE.html", help="also write a page of thumbnails")


def run(args: argparse.Namespace) -> None:
    images, unreadable, fitted = fsl_jax.classify(**vars(args))
    assert fitted
    print(f"Learnt {len(fitted.classes_):,} classes from {len(fitted.labels_):,} images.")
    if fitted.cv_accuracy_ is not None:
        print(
            f"Cross-validated accuracy on {fitted.cv_images_:,} of them: {fitted.cv_accuracy_:.1f}%"
        )
    print(f"Classified {images - unreadable:,} images into {args.output}")
    if unreadable:
        print(f"{unreadable:,} could not be read, and are listed there with the reason.")
