"""Asks the C library for huge pages, which it can be told only before a process starts.

XLA's CPU backend maps gigabytes of temporary arrays afresh for each call. Faulting them in 4 kB
at a time takes a large share of a training run. Where the system has no huge pages to give, the
setting does nothing.
"""

import os
import platform
import sys

_VARIABLE, _SETTING = "GLIBC_TUNABLES", "glibc.malloc.hugetlb"


def restart_with_huge_pages() -> None:
    """Replaces this process by the same command with the setting, unless the user has made one."""
    given = os.environ.get(_VARIABLE, "")
    if _SETTING in given or platform.libc_ver()[0] != "glibc":
        return
    tunables = ":".join(filter(None, (given, f"{_SETTING}=1")))
    command = [sys.executable, *sys.orig_argv[1:]]
    os.execve(sys.executable, command, os.environ | {_VARIABLE: tunables})
