"""The flags that `evaluate` and `classify` share. Those not given are left to the function."""

import argparse

MODEL = "a workdir, a model folder, or a name such as hf:facebook/dinov2-small"


def add_arguments(parser: argparse.ArgumentParser, defaults: str) -> argparse._ArgumentGroup:
    """Returns the group of the classifier's flags."""
    parser.add_argument("--model", action="append", help=f"{MODEL}; repeat it for an ensemble")
    parser.add_argument(
        "--class_depth",
        type=int,
        metavar="N",
        help="levels of folders that name a class: 2 for alphabet/character (default: 1)",
    )
    group = parser.add_argument_group(f"the classifier (default: {defaults})")
    group.argument_default = argparse.SUPPRESS
    group.add_argument(
        "--classifier",
        metavar="NAME",
        help="logistic_regression, prototypes, nearest_neighbour, cosine, ridge, lda, "
        "sklearn_logistic, sklearn_svm, or the transductive soft_kmeans, alpha_tim, "
        "laplacian_shot and pt_map",
    )
    group.add_argument(
        "--centre",
        action=argparse.BooleanOptionalAction,
        help="subtract the base classes' mean feature, or the support's if the model has none",
    )
    group.add_argument("--views", type=int, metavar="N", help="average each image over N views")
    return group


def add_cache(flags: argparse._ActionsContainer) -> None:
    flags.add_argument(
        "--cache",
        action=argparse.BooleanOptionalAction,
        default=argparse.SUPPRESS,
        help="keep each file's features, so that none is embedded twice (default: on)",
    )
