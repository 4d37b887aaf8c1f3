"""Score a model on few-shot episodes, by default by the papers' protocol."""

import argparse

import fsl_jax
from fsl_jax.cli import choices
from fsl_jax.cli.display import format_results, format_table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    choices.add_arguments(parser, "the papers' logistic_regression; several may be listed")
    add = parser.add_argument
    add(
        "--data",
        action="append",
        help="a benchmark, a folder, a CSV file or tfds:NAME (default: the model's own); "
        "repeat it for a table",
    )
    add("--features", metavar="FILE.npz", help="score ready `features` and `labels`, and no model")
    add(
        "--support_copies",
        type=int,
        metavar="N",
        help="augmented copies that replace each support image (default: 5); 0 keeps the image",
    )
    add(
        "--split",
        help="train, val, test or all (default: test, but all of a folder of new classes)",
    )
    add("--ways", type=int, help="classes in an episode (default: 5)")
    add("--shots", type=_numbers, help="support images a class (default: 1,5)")
    add("--queries", type=int, help="query images a class (default: 15)")
    add(
        "--skip_short_classes",
        action="store_true",
        help="leave out the classes that have too few images for an episode",
    )
    add("--episodes", type=int, default=600, help="episodes to average (default: 600)")
    add("--seed", type=int, default=0, help="fixes the episodes (default: 0)")
    add("--output", metavar="FILE.json", help="write the scores there, with their protocol")
    add("--answers", metavar="FILE.npz", help="write every episode there, with every prediction")
    parser.epilog = "On meta_dataset, ways, shots and queries vary unless one of them is given."


def run(args: argparse.Namespace) -> None:
    if args.data and len(data := list(dict.fromkeys(args.data))) == 1:
        (args.data,) = data
    if "classifier" in args:
        args.classifier = args.classifier.split(",")
    results = fsl_jax.evaluate(**vars(args))
    print(format_table(results) if isinstance(results, list) else format_results(results))


def _numbers(text: str) -> tuple[int, ...]:
    try:
        return tuple(int(item) for item in text.split(","))
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected numbers such as 1,5, not '{text}'") from None
