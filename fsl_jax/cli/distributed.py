"""The flags that make a process one of several hosts. Without them, it looks for no others."""

import argparse
import contextlib
import io
from collections.abc import Iterator

import fsl_jax


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("several hosts, each running the same command").add_argument
    add("--distributed", action="store_true", help="find the others: TPU VMs, Slurm or Open MPI")
    add("--coordinator", metavar="HOST:PORT", help="or give the address of process 0,")
    add("--processes", type=int, metavar="N", help="how many there are,")
    add("--process", type=int, metavar="I", help="and which of them this is, from 0")


@contextlib.contextmanager
def joined(args: argparse.Namespace) -> Iterator[None]:
    """Takes these flags out of `args`. Only the first host prints results."""
    wanted = vars(args).pop("distributed", False)
    given = [vars(args).pop(name, None) for name in ("coordinator", "processes", "process")]
    with contextlib.ExitStack() as stack:
        if wanted or any(value is not None for value in given):
            from fsl_jax import hosts  # It imports JAX, which `--help` does without.

            fsl_jax.join_hosts(*given)
            if not hosts.is_lead():
                stack.enter_context(contextlib.redirect_stdout(io.StringIO()))
        yield
