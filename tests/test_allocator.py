import os
import platform
import subprocess
import sys

import pytest

PROGRAM = """
import os, sys
from fsl_jax.cli import main
main.main = lambda: print(os.environ["GLIBC_TUNABLES"], sys.argv[1:], input())
main.run()
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="the setting is glibc's")
@pytest.mark.parametrize(
    ("given", "used"),
    [
        ("", "glibc.malloc.hugetlb=1"),
        ("glibc.malloc.arena_max=2", "glibc.malloc.arena_max=2:glibc.malloc.hugetlb=1"),
        ("glibc.malloc.hugetlb=0", "glibc.malloc.hugetlb=0"),
    ],
)
def test_a_command_runs_once_with_huge_pages_unless_the_user_has_chosen(given, used):
    command = sys.executable, "-c", PROGRAM, "train", "a b"
    environment = os.environ | {"GLIBC_TUNABLES": given}
    done = subprocess.run(command, env=environment, input="typed", capture_output=True, text=True)
    assert done.stdout == f"{used} ['train', 'a b'] typed\n"
