# Every target makes its own virtual environment. For another Python or an accelerator:
#   make test PYTHON=python3.12 VENV=.venv-3.12
#   make demo EXTRAS=cuda VENV=.venv-cuda
# .python-version has the newest Python that Grain is built for.
NEWEST := $(shell cat .python-version)
PYTHON ?= $(or $(shell command -v python$(NEWEST) 2>/dev/null),python3)
VENV ?= .venv
EXTRAS ?=

BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip
comma := ,
check_python = $(1) -c 'import sys; (3, 12) <= sys.version_info[:2] <= ($(subst .,$(comma),$(NEWEST))) or sys.exit("Python 3.12 to $(NEWEST) is needed: $(2)")'

.PHONY: install demo test lint lint-scripts check-install

install: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml setup.py
	@test -x $(BIN)/python || $(call check_python,$(PYTHON),make PYTHON=python$(NEWEST))
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	@$(call check_python,$(BIN)/python,delete $(VENV))
	$(PIP) install --quiet --editable '.[dev$(if $(EXTRAS),$(comma)$(EXTRAS))]'
	@touch $@

demo: install
	$(BIN)/fsl-jax train --config=demo --workdir=runs/demo

# Some tests compare with PyTorch.
$(VENV)/.torch: $(VENV)/.installed
	$(PIP) install --quiet --no-compile torch==2.16.0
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
