PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
READY = $(VENV)/.ready-$(firstword $(shell cksum pyproject.toml))

.PHONY: test lint build packages

## Install what is missing, then run every check.
test: packages build lint
	$(BIN)/pytest -q -n auto

lint: $(READY)
	$(BIN)/python tools/pxd_stubs.py --check
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PYTHONPATH=src $(BIN)/lint-imports --no-logo

## Compile the hot modules in place, so that PYTHONPATH=src runs this checkout.
build: $(READY)
	$(BIN)/python setup.py --quiet build_ext --inplace

packages:
	tools/install-packages tests/packages.txt

$(READY):
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/python tools/requirements.py dev >$(VENV)/requirements.txt
	$(BIN)/pip install --quiet -r $(VENV)/requirements.txt
	touch $@
