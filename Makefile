PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-core lint bench console

demo: $(VENV)/.run
	$(BIN)/python examples/devops_google.py $(ARGS)

test: $(VENV)/.dev
	$(BIN)/python -m pytest -q -n auto --maxprocesses 4 $(ARGS)

test-core: $(VENV)/.dev
	$(BIN)/python -m pytest -q tests/gate tests/policy/test_routing.py tests/policy/test_rules.py $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

console: $(VENV)/.run
	$(BIN)/python examples/console.py $(ARGS)

bench: $(VENV)/.dev
	$(BIN)/python -m benchmarks.rivals $(ARGS)

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: set PYTHON=")'
	$(PYTHON) -m venv $(VENV) || { rm -f $@; exit 1; }

$(VENV)/.run: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	@touch $@

# ADK pins a release, as in `make test VENV=.venv-oldest ADK=2.13.0`.
$(VENV)/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e '.[dev]' $(if $(ADK),'google-adk==$(ADK)')
	@touch $@ $(VENV)/.run
