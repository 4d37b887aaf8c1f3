"""The runs that the tables need. Equal runs have the same name, so tables share them."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from fsl_jax.config import load_config


@dataclasses.dataclass(frozen=True)
class Run:
    """A shipped config with some keys changed. A student also names the run of its teacher."""

    method: str
    data: str
    variant: str = ""  # This tells the run from others with the same method and data.
    settings: tuple[tuple[str, Any], ...] = ()
    teacher: "Run | None" = None

    @property
    def name(self) -> str:
        return "-".join(filter(None, (self.method, self.data, self.variant)))

    def with_overrides(self, variant: str, settings: Mapping[str, Any]) -> "Run":
        variant = "-".join(filter(None, (self.variant, variant)))
        settings = dict(self.settings) | dict(settings)
        return dataclasses.replace(self, variant=variant, settings=tuple(settings.items()))

    def lineage(self) -> list["Run"]:
        """The run's teachers, oldest first, and then the run itself."""
        return [*self.teacher.lineage(), self] if self.teacher else [self]


@dataclasses.dataclass(frozen=True)
class Job:
    """A run as the user asked for it: under `root`, at a scale, and with the user's `changes`."""

    run: Run
    root: Path = Path()
    small: bool = False
    changes: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    @property
    def workdir(self) -> Path:
        return self.root / "runs" / f"{self.run.name}{'-small' if self.small else ''}"

    @property
    def config_name(self) -> str:
        return f"{self.run.method}:{self.run.data}{',small' if self.small else ''}"

    @property
    def overrides(self) -> dict[str, Any]:
        overrides = {**self.changes, **dict(self.run.settings)}
        if self.run.teacher:
            overrides["teacher.path"] = dataclasses.replace(self, run=self.run.teacher).workdir
        return overrides

    @property
    def config(self) -> ConfigDict:
        return load_config(self.config_name, self.overrides)
