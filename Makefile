PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
READY = $(VENV)/.ready-$(firstword $(shell cksum pyproject.toml))

.PHONY: demo test test-hosts test-races lint build packages benchmark
.PRECIOUS: $(READY)-%

## Link and run a host program and a firmware. Needs no root.
demo: build $(READY)-demo
	PYTHONPATH=src $(BIN)/python examples/demo/demo.py build/demo

## Install what is missing, then run every check.
test: packages build lint $(READY)-demo
	$(BIN)/pytest -q -n auto

## Build and check a wheel for each host and each version of Python. STEPS names only some.
test-hosts: packages $(READY)-demo
	tools/install-packages tools/hosts/*packages.txt
	$(BIN)/python tools/hosts $(STEPS)

## Run the tests of threads under gcc's ThreadSanitizer, which needs addresses that are not random.
test-races: packages build $(READY)-dev
	CFLAGS='-fsanitize=thread -O0 -g1' $(BIN)/python setup.py --quiet \
	    build_py -d build/races/lib build_ext -b build/races/lib -t build/races/objects
	SANITIZED_PYTHON="setarch -R env LD_PRELOAD=$$(gcc -print-file-name=libtsan.so) \
	    PYTHONPATH=$(CURDIR)/build/races/lib $(abspath $(BIN))/python" \
	    $(BIN)/pytest -q tests/driver/test_threads.py

lint: $(READY)-dev
	$(BIN)/python tools/pxd_stubs.py --check
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy --platform win32 --cache-dir .mypy_cache/win32 --follow-imports silent \
		src/fitlink/native/host/windows.py src/fitlink/native/host/launchers.py
	$(BIN)/python tools/check_imports.py

## Compile the hot modules in place, so that PYTHONPATH=src runs this checkout.
build: $(READY)-demo
	$(BIN)/python setup.py --quiet build_ext --inplace

packages:
	tools/install-packages tests/packages.txt
	command -v cargo >/dev/null || echo cargo | tools/install-packages -

## Time an installed wheel beside other linkers. docs/performance.md says what it needs.
benchmark: packages
	tools/install-packages benchmarks/packages.txt
	$(PYTHON) -m venv --clear build/benchmark/venv
	build/benchmark/venv/bin/pip install --quiet .
	build/benchmark/venv/bin/pip uninstall --quiet --yes setuptools
	command -v mold || micromamba create -qy -p build/benchmark/mold -c conda-forge 'mold>=2.40'
	PATH="$$PATH:$(CURDIR)/build/benchmark/mold/bin" \
	    build/benchmark/venv/bin/python benchmarks/links.py build/benchmark/workloads
	PATH="$$PATH:$(CURDIR)/build/benchmark/mold/bin" \
	    build/benchmark/venv/bin/python benchmarks/growth.py
	PATH="$$PATH:$(CURDIR)/build/benchmark/mold/bin" \
	    build/benchmark/venv/bin/python benchmarks/breadth.py build/benchmark/workloads

# Without --use-pep517, pip 23 runs fpvgcc's setup.py in a way that cannot fetch what it needs.
$(READY)-%:
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/python tools/requirements.py $* >$(VENV)/requirements.txt
	$(BIN)/pip install --quiet --use-pep517 -r $(VENV)/requirements.txt
	touch $@
