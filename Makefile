PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint versions image bench reference

demo: $(VENV)/.demo
	$(BIN)/streamlabel demo $(FILE)

test: $(VENV)/.dev
	$(BIN)/python -m streamlabel.kernel.build
	$(BIN)/python -m pytest --numprocesses auto --dist worksteal -m 'not slow' $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

versions:
	.ci/versions lowest
	.ci/versions extras
	.ci/versions newest

image: $(VENV)/.dev
	.ci/image $(BIN)/python

bench: $(VENV)/.dev
	$(BIN)/python -m benchmarks $(ARGS)

reference: $(VENV)/.dev
	$(BIN)/python docs/make_reference.py

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "streamlabel needs Python 3.11 or newer: run make with PYTHON=/path/to/it")'
	$(PYTHON) -m venv $(VENV)

# Each stamp file stands for the extra of the same name.
$(VENV)/.demo $(VENV)/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$(subst .,,$(notdir $@))]'
	@touch $@
