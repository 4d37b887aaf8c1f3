"""A run that a table needs. Equal runs have one name, so tables share them."""

import dataclasses
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from fsl_jax.config import load_config
from fsl_jax.data.benchmarks import SIZES
from fsl_jax.methods.views.sets import view_set
from fsl_jax.training.recipe import count_steps


@dataclasses.dataclass(frozen=True)
class Run:
    """One stage: a shipped config with some keys changed. A student names its teacher's run."""

    method: str
    data: str
    variant: str = ""  # Names `settings` and `teacher`, where they are not the config's own.
    settings: tuple[tuple[str, Any], ...] = ()
    teacher: "Run | None" = None

    @property
    def name(self) -> str:
        return "-".join(filter(None, (self.method, self.data, self.variant)))

    def but(self, variant: str, settings: Mapping[str, Any]) -> "Run":
        variant = "-".join(filter(None, (self.variant, variant)))
        settings = dict(self.settings) | dict(settings)
        return dataclasses.replace(self, variant=variant, settings=tuple(settings.items()))

    def lineage(self) -> Iterator["Run"]:
        """Its teachers, oldest first, and itself."""
        if self.teacher:
            yield from self.teacher.lineage()
        yield self


@dataclasses.dataclass(frozen=True)
class Job:
    """A run as the user asked for it: in `root`, at a scale, and with `changes` to every config."""

    run: Run
    root: Path
    small: bool
    changes: Mapping[str, Any]

    @property
    def workdir(self) -> Path:
        return self._folder(self.run)

    @property
    def config(self) -> ConfigDict:
        return load_config(self._spec, self._overrides)

    def command(self, *flags: str) -> str:
        """The `fsl-jax train` command that does the same, quoted for a shell."""
        keys = [f"--config.{key}={value}" for key, value in self._overrides.items()]
        start = "fsl-jax", "train", f"--config={self._spec}"
        return shlex.join([*start, *keys, f"--workdir={self.workdir}", *flags])

    def cost(self) -> tuple[int, int]:
        """Its steps on the whole benchmark, and the images of each step, copies counted."""
        config, sizes = self.config, SIZES[self.run.data]
        most = config.data.images_per_class
        parts = sizes.values() if config.data.train_on_val else [sizes["train"]]
        images = sum(min(count, classes * most) if most else count for classes, count in parts)
        return count_steps(config, images), config.batch_size * view_set(config).copies

    @property
    def _spec(self) -> str:
        return f"{self.run.method}:{self.run.data}{',small' if self.small else ''}"

    @property
    def _overrides(self) -> dict[str, Any]:
        teacher = {"teacher.path": self._folder(self.run.teacher)} if self.run.teacher else {}
        return {**self.changes, **dict(self.run.settings), **teacher}

    def _folder(self, run: Run) -> Path:
        return self.root / "runs" / f"{run.name}{'-small' if self.small else ''}"
