"""A flag that takes one value refuses a second, where argparse would drop the first."""

import argparse
from typing import Any


class Once(argparse.Action):
    """Replaces argparse's `store` action. It may keep state, as each parser is used only once."""

    _given = False

    def __call__(
        self, parser: argparse.ArgumentParser, namespace: Any, values: Any, flag: str | None = None
    ) -> None:
        if self._given and (earlier := getattr(namespace, self.dest)) != values:
            parser.error(f"{flag} is given twice, as {earlier} and {values}, and takes one value")
        self._given = True
        setattr(namespace, self.dest, values)
