# Every target makes its own virtual environment. For another Python or an accelerator:
#   make test PYTHON=python3.12 VENV=.venv-3.12
#   make demo EXTRAS=cuda VENV=.venv-cuda
PYTHON ?= python3
VENV ?= .venv
EXTRAS ?=

BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip
comma := ,

.PHONY: install demo test lint lint-scripts check-install

install: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml setup.py
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or newer is needed: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)
	$(PIP) install --quiet --editable '.[dev$(if $(EXTRAS),$(comma)$(EXTRAS))]'
	@touch $@

demo: install
	$(BIN)/fsl-jax train --config=demo --workdir=runs/demo

# Some tests compare with PyTorch.
$(VENV)/.torch: $(VENV)/.installed
	$(BIN)/python -m pip install --quiet --no-compile torch==2.13.0
	@touch $@

test: $(VENV)/.torch
	$(BIN)/pytest -q --numprocesses=2 --dist=loadfile --no-loadscope-reorder

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

lint-scripts:
	shellcheck launch/*.sh launch/*.sbatch .ci/run .ci/check-install

check-install: install
	bash .ci/check-install $(BIN)
