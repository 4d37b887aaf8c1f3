"""The errors and notices that reach the user, and help with wording them.

A message names an argument in backticks, as in "Choose another `workdir`." The command line shows
it as the flag of that name.
"""

import difflib
import logging
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path


class _StandardError(logging.Handler):
    """Looks `sys.stderr` up for each message, because notebooks replace it."""

    def emit(self, record: logging.LogRecord) -> None:
        print(self.format(record), file=sys.stderr, flush=True)


# Notices say how the user's input was understood, so they are shown unless the user turns them off.
log = logging.getLogger("fsl_jax")
log.setLevel(logging.INFO)
log.addHandler(to_stderr := _StandardError())
log.propagate = False


class InputError(ValueError):
    """Bad input. The command line prints the message alone and exits with status 2."""


class StorageError(Exception):
    """Cloud Storage failed, which is worth another try. The command line exits with status 1.

    It is no `OSError`, so that no code which handles a missing or damaged file can catch it.
    """


def brief(error: BaseException) -> str:
    """Another library's error as part of one line."""
    return f"{type(error).__name__}: {' '.join(str(error).split())[:300]}".removesuffix(": ")


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a name outside `known`, with the nearest one or else all of them."""
    known = list(known)
    near = difflib.get_close_matches(name, known, n=1, cutoff=0.75)
    hint = f"Did you mean '{near[0]}'?" if near else f"Choose from: {', '.join(known)}."
    return InputError(f"unknown {kind} '{name}'. {hint}")


def no_such_data(name: str, benchmarks: Iterable[str]) -> InputError:
    """The error for data that is neither a benchmark nor a folder or a file."""
    if "/" in name or Path(name).suffix:
        return InputError(f"the folder or file {name} does not exist.")
    return InputError(f"{unknown('data set', name, benchmarks)} Nor is it a folder.")


def some(names: Iterable[str]) -> str:
    """The first few of many names, for a message."""
    names = sorted(names)
    return ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")


def choose[T](kind: str, name: str, options: Mapping[str, T]) -> T:
    """`options[name]`, for a name that the user gave."""
    if name not in options:
        raise unknown(kind, name, options)
    return options[name]
