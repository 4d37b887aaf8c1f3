"""Lets a user's own file, or an installed package, add pieces that configs and models can name.

Only the user chooses what is imported. A model's files hold names, and never a path or a module.
"""

import contextlib
import functools
import runpy
import traceback
from collections.abc import Iterator, Mapping
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from fsl_jax import files
from fsl_jax.errors import InputError, brief, unknown


class Registry[T](dict[str, T]):
    """The pieces of one kind, by name. An unknown name raises `InputError`."""

    def __init__(self, kind: str, shipped: Mapping[str, T]):
        super().__init__(shipped)
        self.kind, self.shipped = kind, frozenset(shipped)
        self._added = list(shipped.items())  # It also has the pieces that were replaced since.

    def add(self, name: str, piece: T) -> None:
        """Adds a piece. It replaces an earlier one of that name, so a file can be run again."""
        if name in self.shipped:
            raise InputError(f"fsl_jax has a {self.kind} '{name}' already. Choose another name.")
        self[name] = piece
        self._added.append((name, piece))

    def name_of(self, piece: T) -> str | None:
        return next((name for name, each in self._added if each is piece), None)

    def __missing__(self, name: str) -> T:
        # Installed plugins are imported only now, so that they never slow a command's start.
        _load_installed_plugins()
        if name in self:
            return self[name]
        hint = "If a file of yours adds it, load that file as a `plugin`."
        raise InputError(f"{unknown(self.kind, name, self)} {hint}")


def load_plugin(file: files.PathLike) -> None:
    """Runs a Python file, so that the pieces which it adds can be named."""
    run_file(files.local_path(file))


def run_file(path: Path) -> dict[str, Any]:
    """Runs a user's Python file, and returns the names that it defines."""
    if not path.is_file():
        raise InputError(f"the Python file {path} does not exist.")
    with errors_in(path):
        return runpy.run_path(str(path))


@contextlib.contextmanager
def errors_in(path: Path) -> Iterator[None]:
    """Reports whatever a user's file raises as bad input, with the line that raised it."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}" for frame in frames if frame.filename == str(path)]
        cause = " ".join(str(error).replace("\\n", " ").split())
        raise InputError(f"{path}{''.join(lines[-1:])}: {type(error).__name__}: {cause}") from error


@functools.cache
def _load_installed_plugins() -> None:
    for entry in entry_points(group="fsl_jax.plugins"):
        try:
            entry.load()
        except Exception as error:
            raise InputError(f"the installed plugin {entry.name} fails: {brief(error)}") from error
