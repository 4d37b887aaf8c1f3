"""Name the class of each image, from a few labelled ones."""

import argparse

import fsl_jax
from fsl_jax.cli import choices
from fsl_jax.cli.display import format_confusions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--support",
        action="append",
        metavar="FOLDER_OR_CSV",
        help="a folder of images for each class, or a CSV file with the columns image and label; "
        "repeat it to add corrections",
    )
    add("--images", required=True, metavar="FOLDER_OR_FILE", help="the images to classify")
    add("--output", required=True, metavar="FILE.csv", help="their labels and probabilities")
    add("--sheet", metavar="FILE.html", help="also write a page to review and correct them in")
    add("--truth", metavar="FOLDER_OR_CSV", help="their true labels, to print the accuracy")
    add("--sort_into", metavar="FOLDER", help="copy them into a new folder, by class")
    add("--link", action="store_true", help="make links there, and no copies")
    add("--save", metavar="FOLDER", help="keep the classifier in a new folder")
    add("--saved", metavar="FOLDER", help="use such a classifier; a --support adds to it")
    group = choices.add_arguments(parser, "lda, centred, 2 views")
    accurate = "in place of --model: default (DINOv2-small, 88 MB) or accurate (1.9 GB)"
    group.add_argument("--preset", metavar="NAME", help=accurate)
    group.add_argument(
        "--names",
        action=argparse.BooleanOptionalAction,
        help="let a model that reads text use the classes' names (default: on)",
    )
    group.add_argument(
        "--reject",
        type=float,
        metavar="SHARE",
        help="leave strangers without a label, and about this share of your classes' own photos, "
        "such as 0.05",
    )
    choices.add_cache(group)


def run(args: argparse.Namespace) -> None:
    summary = fsl_jax.classify(**vars(args))
    images, unreadable, fitted = summary
    print(f"Learnt {len(fitted.classes_):,} classes from {len(fitted.learner_.labels):,} images.")
    if fitted.cv_interval_:
        low, high = fitted.cv_interval_
        print(
            f"Cross-validated accuracy on {fitted.cv_images_:,} of them: "
            f"{fitted.cv_accuracy_:.1f}% (95% interval: {low:.0f}% to {high:.0f}%)"
        )
    elif not args.saved:
        print("To estimate the accuracy, it takes ten images in all, and two of most classes.")
    print(f"Classified {images - unreadable:,} images into {args.output}")
    if summary.rejected:
        print(f"{summary.rejected:,} are unlike all the classes, and have no label.")
    if unreadable:
        print(f"{unreadable:,} could not be read, and are listed there with the reason.")
    if summary.confusions is not None:
        print(format_confusions(summary.confusions, list(map(str, fitted.classes_.tolist()))))
    places = {"Review them in": args.sheet, "They are sorted into": args.sort_into}
    for words, place in (places | {"The classifier is saved in": args.save}).items():
        if place:
            print(words, place)
