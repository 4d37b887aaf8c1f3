"""Holds back Ctrl-C and SIGTERM until the run has saved."""

import contextlib
import signal
import sys
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np

from fsl_jax import hosts


class Interrupts:
    def __init__(self) -> None:
        self.signal = 0  # The number of the first signal that came.

    def agreed(self) -> bool:
        """Whether any host has been told to stop. All then stop after the same step."""
        if number := int(hosts.gather(np.array(self.signal)).max()):
            self.signal = self.signal or number
        return bool(number)

    def note(self, number: int, _: Any) -> None:
        if self.signal == number == signal.SIGINT:  # Schedulers may well send SIGTERM twice.
            raise KeyboardInterrupt
        self.signal = self.signal or number


@contextlib.contextmanager
def deferred() -> Iterator[Interrupts]:
    """When the block has ended, raises `KeyboardInterrupt`, or `SystemExit(143)` for SIGTERM."""
    interrupts, before = Interrupts(), {}
    if threading.current_thread() is threading.main_thread():  # No other thread gets signals.
        for number in (signal.SIGINT, signal.SIGTERM):
            before[number] = signal.signal(number, interrupts.note)
    try:
        yield interrupts
    finally:
        for number, handler in before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
    if interrupts.signal == signal.SIGINT:
        raise KeyboardInterrupt
    if interrupts.signal:
        sys.exit(128 + interrupts.signal)
