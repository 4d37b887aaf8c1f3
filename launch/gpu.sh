#!/usr/bin/env bash
# Installs this clone for NVIDIA GPUs, and runs fsl-jax on all of this machine's, detached.
#
#   launch/gpu.sh [--dry-run] train --config=ier:cifar_fs --workdir=runs/ier
#
# VENV, PYTHON and LOG choose the environment, its Python and the log.
set -euo pipefail

repo=$(cd "$(dirname "$0")/.." && pwd)
venv=${VENV:-$repo/.venv-cuda} log=${LOG:-fsl-jax.log} dry=""
if [[ ${1:-} == --dry-run ]]; then dry=1; shift; fi
if ((!$#)) || [[ $1 == -* ]]; then
  sed -n '2,6s/^# \{0,1\}//p' "$0" >&2
  exit 2
fi

step() { if [[ $dry ]]; then printf '%q ' "$@"; echo; else "$@"; fi; }

# With another Python, pip fails without saying why. Grain is not built for a newer one.
newest=$(<"$repo/.python-version")
python=${PYTHON:-$(command -v "python$newest" || echo python3)}
fits() { step "$1" -c "import sys; sys.exit(not (3, 12) <= sys.version_info[:2] <= (${newest/./, }))"; }
refuse() { echo "gpu.sh: $*" >&2; exit 2; }

if [[ -x $venv/bin/python ]]; then
  fits "$venv/bin/python" || refuse "$venv lacks Python 3.12 to $newest. Delete it, or choose another VENV."
else
  fits "$python" || refuse "Python 3.12 to $newest is needed. Name one, as in PYTHON=python$newest."
  step "$python" -m venv "$venv"
fi
[[ -x $venv/bin/fsl-jax ]] || step "$venv/bin/python" -m pip install --quiet --editable "${repo}[cuda]"
# JAX would otherwise fall back to the CPU, and train a thousand times as slowly.
step "$venv/bin/python" -c 'import jax, sys; jax.default_backend() == "gpu" or sys.exit("JAX sees no GPU.")'

if [[ $dry ]]; then
  step nohup "$venv/bin/fsl-jax" "$@"
  exit
fi
PYTHONUNBUFFERED=1 nohup "$venv/bin/fsl-jax" "$@" >>"$log" 2>&1 </dev/null &
echo "Process $! is running. Follow it with: tail -f $(printf %q "$log")"
echo "'kill $!' saves and stops it, and the same command goes on from there."
