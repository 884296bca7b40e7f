# Each target makes the virtual environment that it needs. `make test PYTHON=python3.13 VENV=.venv-3.13` takes another Python.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PINS ?= --constraint requirements/pinned.txt
WORKERS ?= 2
ONE_THREAD := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1
PYTEST := $(ONE_THREAD) $(BIN)/pytest --numprocesses $(WORKERS)
# mypy and import-linter cannot follow the folder mapping of setup.cfg, so they read a copy laid out as installed.
TREE := build/tree
# The newest Python with the newest libraries, which brings ArviZ 1.x.
NEWEST := $(CURDIR)/.venv-3.13

.PHONY: demo test test-slow test-newest install-newest gpu-check lint types tutorials docs wheel

demo: $(VENV)/installed
	$(BIN)/pyrogrove demo --out out/demo

test: $(VENV)/installed
	$(PYTEST) $(ARGS)

test-slow: $(VENV)/installed
	$(PYTEST) -m slow $(ARGS)

# The tests most likely to differ there, in one process. Without a prerequisite, `make --jobs` starts them first.
test-newest:
	$(MAKE) install-newest
	$(NEWEST)/bin/python -c "import arviz; assert not arviz.__version__.startswith('0.'), arviz.__version__"
	$(MAKE) test VENV=$(NEWEST) PINS= WORKERS=0 ARGS="-m 'arviz and not slow'"
	$(MAKE) test VENV=$(NEWEST) PINS= WORKERS=0 ARGS="tests/models/svnn/test_svnn.py tests/inference/test_checkpoints.py"

# conda-forge has a small CPU build of torch.
install-newest:
	if [ ! -x $(NEWEST)/bin/python ] && command -v micromamba >/dev/null; then \
		micromamba create --yes --prefix $(NEWEST) --channel conda-forge python=3.13 pytorch-cpu pip >/dev/null; \
	fi
	$(MAKE) $(NEWEST)/installed VENV=$(NEWEST) PYTHON=python3.13 PINS=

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
	$(ONE_THREAD) $(BIN)/python tutorials/run.py --quick $(ARGS)

# The sources are the whole checkout, so that pages link to tutorials/ as they do on GitHub. Any warning fails.
docs: $(VENV)/dev-installed
	rm -rf out/site build/doctrees docs/reference
	$(ONE_THREAD) $(BIN)/sphinx-build --quiet --fail-on-warning --conf-dir docs --doctree-dir build/doctrees . out/site
	@echo "Open out/site/index.html"

# ARGS=--full does the same with the last commit's git URL, and runs the demo.
wheel: $(VENV)/dev-installed
	$(ONE_THREAD) $(BIN)/python tools/check_wheel.py $(ARGS)

$(VENV)/installed: setup.cfg requirements/pinned.txt
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet $(PINS) --editable '.[test]'
	touch $@

$(VENV)/dev-installed: $(VENV)/installed
	$(BIN)/python -m pip install --quiet $(PINS) --editable '.[dev]'
	touch $@
