"""Makes Ctrl-C end the program, whatever it is doing.

A `KeyboardInterrupt` alone does not. Python drops one that is raised in a garbage collector's
callback, and JAX has such a callback. A compiled module may crash if it meets one while it is
imported, a library may catch it, and it is not raised at all until XLA has finished compiling.
"""

import contextlib
import multiprocessing
import os
import signal
import socket
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from types import FrameType
from typing import Any, NoReturn

STATUS = 130

_GRACE = 2.0  # Seconds that the program gets to tidy up by itself.


@contextlib.contextmanager
def enforced() -> Iterator[None]:
    """Holds until the process ends, except while training defers signals in order to save."""
    pressed = False

    def interrupt(_: int, frame: FrameType | None) -> NoReturn:
        nonlocal pressed
        pressed = True
        callers = (caller.f_code.co_filename for caller, _ in traceback.walk_stack(frame))
        if any(name.startswith("<frozen importlib") for name in callers):
            exit_now()
        raise KeyboardInterrupt

    def dropped(unraisable: Any) -> None:
        if isinstance(unraisable.exc_value, KeyboardInterrupt):
            exit_now()
        sys.__unraisablehook__(unraisable)

    def watch() -> None:
        with reader, writer:
            while numbers := reader.recv(64):
                if signal.SIGINT in numbers and signal.getsignal(signal.SIGINT) is interrupt:
                    time.sleep(_GRACE)
                    exit_now()

    reader, writer = socket.socketpair()
    writer.setblocking(False)
    signal.set_wakeup_fd(writer.fileno())  # It is written even while Python's handler must wait.
    threading.Thread(target=watch, daemon=True).start()
    sys.unraisablehook = dropped
    signal.signal(signal.SIGINT, interrupt)
    try:
        yield
    finally:
        if pressed:
            exit_now()


def exit_now() -> NoReturn:
    """An orderly exit would wait for the steps that are queued. Files are safe from any kill."""
    for worker in multiprocessing.active_children():
        worker.kill()
    with contextlib.suppress(OSError, RuntimeError):  # Ctrl-C may have ended a pipe's reader too.
        print("fsl-jax: interrupted.", file=sys.stderr, flush=True)
        sys.stdout.flush()
    os._exit(STATUS)
