"""The package's errors and notices name arguments in backticks. Here those are shown as flags."""

import argparse
import logging
import re
from collections.abc import Iterable


class AsFlags(logging.Formatter):
    def __init__(self, commands: Iterable[argparse.ArgumentParser]):
        super().__init__()
        self._flags = {flag for command in commands for flag in command._option_string_actions}

    def format(self, record: logging.LogRecord) -> str:
        def as_flag(match: re.Match[str]) -> str:
            return flag if (flag := f"--{match[1]}") in self._flags else match[0]

        return re.sub(r"`(\w+)`", as_flag, super().format(record))
