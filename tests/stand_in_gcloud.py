"""Plays `gcloud compute tpus` for one TPU of two workers, whose homes are local folders.

Commands sent by ssh really run, with stand-ins for pip, uv and fsl-jax. The lines of $CLOUD/plot
are events, each of which waits for the call that it concerns.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

CLOUD = Path(os.environ["CLOUD"])
HOMES = [CLOUD / "vm" / worker for worker in "01"]
FSL_JAX = f"""#!{sys.executable} -S
import json, os, sys
for word in sys.argv:
    if ".py" in word:
        open("read", "a").write(open(word.split("=")[-1].split(":")[0]).read())
job = dict(arguments=sys.argv[1:], cache=os.environ.get("JAX_COMPILATION_CACHE_DIR"))
open("{CLOUD}/jobs", "a").write(json.dumps(job) + "\\n")
open("written", "w").close()
sys.exit(sum(int(word[7:]) for word in sys.argv if word.startswith("--exit=")))
"""
UV = """#!/bin/sh
mkdir -p fsl/venv/bin && touch fsl/venv/bin/activate && cp stand-ins/fsl-jax fsl/venv/bin
"""
PIP = """#!/bin/sh
mkdir -p fsl/tools/bin && cp stand-ins/uv fsl/tools/bin
"""


def happens(event):
    plot = (CLOUD / "plot").read_text().split("\n")
    if plot[0] == event:
        (CLOUD / "plot").write_text("\n".join(plot[1:]))
    return plot[0] == event


def create(queued):
    if happens("no capacity") or (CLOUD / "tpu-vm").exists():
        sys.exit("ERROR: cannot create")
    for home in HOMES:
        (home / "stand-ins").mkdir(parents=True)
        for name, text in {"fsl-jax": FSL_JAX, "uv": UV, "python3": PIP}.items():
            (home / "stand-ins" / name).write_text(text)
            (home / "stand-ins" / name).chmod(0o755)
    (CLOUD / "tpu-vm").write_text("READY")
    if queued:
        (CLOUD / "queued-resources").write_text("PROVISIONING")


def show(kind):
    if happens("outage"):
        sys.exit("ERROR: unreachable")
    if kind == "tpu-vm" and happens("preempt"):
        (CLOUD / kind).write_text("PREEMPTED")
    for state in ("STOPPED", "REPAIRING", "HIDDEN", "READY"):
        if kind == "tpu-vm" and happens(state):
            (CLOUD / kind).write_text(state)
            break
    if (CLOUD / kind).exists():
        print((CLOUD / kind).read_text())
        if kind == "queued-resources":
            if happens("capacity"):
                create(queued=True)
            (CLOUD / kind).write_text("ACTIVE")


def ssh(worker, command):
    # Each job seems to run for one look, and has ended by the next.
    if "echo running" in command and not (CLOUD / "seen").exists() and happens("running"):
        (CLOUD / "seen").touch()
        print("running")
        return
    (CLOUD / "seen").unlink(missing_ok=True)
    for home in HOMES if worker == "all" else [HOMES[int(worker)]]:
        env = os.environ | {"PATH": f"{home / 'stand-ins'}:{os.environ['PATH']}"}
        subprocess.run(["bash", "-c", command], cwd=home, env=env, check=True)
        if (home / "fsl" / "lock").exists():  # Lets the job end, so that tests meet no races.
            subprocess.run(["flock", home / "fsl" / "lock", "true"], check=True)


def main(kind, verb, *words):
    flags = dict(word.split("=", 1) for word in words if "=" in word)
    if verb == "create":
        create(queued=kind == "queued-resources")
    elif verb == "list":
        show(kind)
    elif verb == "delete":
        shutil.rmtree(CLOUD / "vm")
        for name in {"tpu-vm", kind}:
            (CLOUD / name).unlink()
    elif verb == "scp":
        for home in HOMES:
            shutil.copy(words[0], home)
    else:
        ssh(flags["--worker"], flags["--command"])


if __name__ == "__main__":
    with (CLOUD / "calls").open("a") as calls:
        calls.write(json.dumps(sys.argv[1:]) + "\n")
    main(*sys.argv[3:])
