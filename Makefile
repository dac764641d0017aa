# Every target but test-gpu does its own set-up, in a virtual environment inside the checkout.
PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt
PYTEST := $(BIN)/pytest -q -n 2 --dist worksteal
# More options for the run on the real devices.
TEST_OPTIONS ?=
# What the stand-in drivers run: the tests that a backend can get wrong.
ON_STAND_IN := devgraph/testing/conformance tests/gpu
# Each run writes down what passed on which device, for the summary at the end.
JOURNALS := build/journals
JOURNAL := -p devgraph.testing.journal --devgraph-journal=$(JOURNALS)
# The tests start many interpreters, and without bytecode each would compile devgraph again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-libraries test-gpu lint bench soak clean

demo: $(VENV)/.demo
	$(BIN)/devgraph demo

test: $(VENV)/.test
	@rm -rf $(JOURNALS) && mkdir -p $(JOURNALS)
	$(PYTEST) -m "not slow" $(JOURNAL)/devices $(TEST_OPTIONS)
	tests/drivers/run cuda $(PYTEST) -m "not slow" $(JOURNAL)/stand-in \
		--devgraph-device cuda:0 $(ON_STAND_IN)
	@$(BIN)/python -m tests.testing.covered $(JOURNALS)/devices $(JOURNALS)/stand-in

test-libraries: $(VENV)/.libraries
	$(BIN)/python -c "import torch, triton, cupy, cuda.core, jax, transformers"
	tests/drivers/run cuda $(PYTEST) tests/libraries tests/drivers/test_stand_ins.py

test-gpu:
	tests/hardware/run

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	MYPYPATH=docs/examples/plugin $(BIN)/mypy docs/examples/plugin/devgraph_numpy
	$(BIN)/mypy tests/lang/typed.py
	$(BIN)/lint-imports

bench: $(VENV)/.bench
	tests/benchmarks/run $(BIN)

soak: $(VENV)/.test
	$(BIN)/python tests/soak.py

clean:
	rm -rf $(VENV) build dist *.egg-info devgraph/backend/*.so

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.demo: pyproject.toml setup.py constraints.txt devgraph/backend/_calls.c | $(BIN)/pip
	$(INSTALL) -e '.[pocl]'
	@touch $@

$(VENV)/.test: $(VENV)/.demo
	$(INSTALL) -e '.[pocl,cuda,hip,test]' pytest-xdist mpi4py mpich
	@touch $@

$(VENV)/.lint: $(VENV)/.test
	$(INSTALL) ruff mypy import-linter build
	@touch $@

$(VENV)/.bench: $(VENV)/.test
	$(INSTALL) torch warp-lang numba jax tinygrad matplotlib transformers gguf
	@touch $@

$(VENV)/.libraries: $(VENV)/.test
	$(INSTALL) torch triton cupy-cuda13x cuda-core jax transformers
	@touch $@
