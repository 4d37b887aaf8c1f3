"""Ctrl-C in the places where a `KeyboardInterrupt` is lost, changed or late."""

import subprocess
import sys
from pathlib import Path

import pytest

PROGRAM = """
import atexit, gc, os, signal, sys, threading, time
import fsl_jax
from fsl_jax.cli import ctrl_c
from fsl_jax.cli import main

def press(*_):
    signal.raise_signal(signal.SIGINT)

def plainly():
    try:
        press()
    finally:
        print("tidied")

def in_a_collection():
    gc.callbacks.append(press)
    gc.collect()
    print("went on")

def in_an_import():
    class Crashing:
        def find_spec(*_):
            try:
                press()
            finally:
                os._exit(11)
    sys.meta_path.insert(0, Crashing())
    import anything

def as_another_error():
    try:
        press()
    except KeyboardInterrupt as error:
        raise ImportError("initialization failed") from error

def in_a_bare_except():
    ctrl_c._GRACE = 0
    try:
        press()
    except BaseException:
        time.sleep(600)

def in_a_compilation():  # As in XLA, the main thread is too busy to run Python's handler.
    ctrl_c._GRACE = 0
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
    threading.Event().wait()

def while_training():
    ctrl_c._GRACE = 0
    signal.signal(signal.SIGINT, lambda *_: None)
    press()
    time.sleep(0.2)
    print("saved")
    raise KeyboardInterrupt

fsl_jax.evaluate = lambda *_, **__: {}()
atexit.register(print, "waited for the queued steps")
main.run()
"""


@pytest.mark.parametrize(
    ("place", "printed"),
    [
        ("plainly", "tidied\n"),
        ("in_a_collection", ""),
        ("in_an_import", ""),
        ("as_another_error", ""),
        ("in_a_bare_except", ""),
        ("in_a_compilation", ""),
        ("while_training", "saved\n"),
    ],
)
def test_it_ends_the_program_with_one_line(place, printed):
    command = [sys.executable, "-c", PROGRAM.format(place), "evaluate", "--model=any"]
    root = Path(__file__).parents[1]
    done = subprocess.run(command, cwd=root, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stdout, done.stderr) == (130, printed, "fsl-jax: interrupted.\n")
