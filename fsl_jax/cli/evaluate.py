"""Score a model on few-shot episodes, by the papers' protocol."""

import argparse

import fsl_jax
from fsl_jax.cli.display import format_results


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--model", required=True, help="a workdir or an exported model folder")
    add("--data", metavar="NAME", help="a prepared data set (default: the model's own)")
    add("--split", default="test", help="train, val or test (default: test)")
    add("--ways", type=int, default=5, help="classes in an episode (default: 5)")
    add("--shots", type=_numbers, default=(1, 5), help="support images a class (default: 1,5)")
    add("--queries", type=int, default=15, help="query images a class (default: 15)")
    add("--episodes", type=int, default=600, help="episodes to average (default: 600)")
    add("--seed", type=int, default=0, help="fixes the episodes (default: 0)")
    add("--output", metavar="FILE.json", help="write the scores there, with their protocol")


def run(args: argparse.Namespace) -> None:
    options = {name: value for name, value in vars(args).items() if name != "command"}
    print(format_results(fsl_jax.evaluate(**options)))


def _numbers(text: str) -> tuple[int, ...]:
    try:
        return tuple(int(item) for item in text.split(","))
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected numbers such as 1,5, not '{text}'") from None
