# Each target makes the virtual environment that it needs. `make test PYTHON=python3.13 VENV=.venv-3.13` takes another Python.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PINS ?= --constraint requirements/pinned.txt
WORKERS ?= 2
PYTEST := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest --numprocesses $(WORKERS)
# mypy and import-linter cannot follow the folder mapping of setup.cfg, so they read a copy laid out as installed.
TREE := build/tree

.PHONY: demo test test-slow gpu-check lint types tutorials docs wheel

demo: $(VENV)/installed
	$(BIN)/pyrogrove demo --out out/demo

test: $(VENV)/installed
	$(PYTEST) $(ARGS)

test-slow: $(VENV)/installed
	$(PYTEST) -m slow $(ARGS)

# The tests and figures that need a GPU. The table is printed even if a test fails.
gpu-check: $(VENV)/installed
	$(BIN)/pytest -m 'gpu and not slow' -q; status=$$?; cd benchmarks && $(abspath $(BIN))/python gpu.py && exit $$status

lint: $(VENV)/dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .

types: $(VENV)/dev-installed
	rm -rf $(TREE) && mkdir -p $(TREE) && cp -Rp api $(TREE)/pyrogrove
	cp -Rp analysis datasets inference models utils $(TREE)/pyrogrove
	$(BIN)/mypy $(TREE)/pyrogrove
	PYTHONPATH=$(TREE) $(BIN)/lint-imports --no-cache

# Tiny chains, and nothing written back. `python tutorials/run.py` refreshes the committed outputs.
tutorials: $(VENV)/dev-installed
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/python tutorials/run.py --quick $(ARGS)

docs: $(VENV)/dev-installed
	$(BIN)/python tools/build_reference.py out/api

# ARGS=--full also installs the last commit by its git URL, and runs the demo.
wheel: $(VENV)/dev-installed
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/python tools/check_wheel.py $(ARGS)

$(VENV)/installed: setup.cfg requirements/pinned.txt
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet $(PINS) --editable '.[test]'
	touch $@

$(VENV)/dev-installed: $(VENV)/installed
	$(BIN)/python -m pip install --quiet $(PINS) --editable '.[dev]'
	touch $@
