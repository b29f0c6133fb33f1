# Each target does its own set-up. `make test PYTHON=python3.11` chooses the interpreter.
PYTHON ?= python3
VENV ?= .venv
WORKERS ?= 2
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --disable-pip-version-check --constraint constraints.txt

.PHONY: test lint format demo

# The tests' networks are too small to gain from threads, so each worker gets one, and whole files.
test: lint
	OMP_NUM_THREADS=1 NUMBA_NUM_THREADS=1 $(BIN)/pytest \
		--numprocesses $(WORKERS) --dist loadfile --no-loadscope-reorder

lint: $(VENV)/.has-extras
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(VENV)/.has-extras
	$(BIN)/ruff format
	$(BIN)/ruff check --fix

demo: $(VENV)/.has-package
	$(BIN)/worldclone demo

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-package: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable .
	touch $@

$(VENV)/.has-extras: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable '.[dev,memory-maze,mesh,minecraft,miniworld,onnx,ros,tensorboard,vizdoom]'
	touch $@ $(VENV)/.has-package
