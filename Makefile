PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL ?= $(BIN)/python -m pip install --quiet --no-compile
PYTEST := $(BIN)/python -m pytest -n 2 --dist loadfile --no-loadscope-reorder

# Modules are compiled on first import. Unless that is kept, each process that a test starts takes four times as long.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow lint docs

demo: $(VENV)/.has-plot
	$(BIN)/python -m mammoth_dask demo

# The two suites together are every test.
test: $(VENV)/.has-test
	$(PYTEST) -m "not slow" $(TESTS)

test-slow: $(VENV)/.has-test
	$(PYTEST) -m slow $(TESTS)

lint: $(VENV)/.has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.has-dev
	$(BIN)/mkdocs build --strict

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# Each mark says that an extra is installed, as pyproject.toml now defines it.
$(VENV)/.has-%: pyproject.toml | $(BIN)/python
	$(INSTALL) --editable ".[$*]"
	touch $@
