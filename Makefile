PYTHON ?= python3
VENV ?= .venv

export PATH := $(abspath $(VENV))/bin:$(PATH)
export DVC_NO_ANALYTICS := 1

BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed

.PHONY: repro test test-quick lint install ui lock

repro: $(INSTALLED)
	@$(BIN)/python -m vlrepro.check
	$(BIN)/dvc repro

test: $(INSTALLED)
	$(BIN)/python -m pytest

test-quick: $(INSTALLED)
	$(BIN)/python -m pytest -m "not pipeline"

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

install: $(INSTALLED)

ui: $(INSTALLED)
	$(BIN)/vlrepro ui $(if $(PORT),--port $(PORT))

# Needs uv. Versions that are already pinned stay as they are.
lock:
	uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		pyproject.toml --output-file requirements.txt
	uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		pyproject.toml --extra dev --constraint requirements.txt --output-file requirements-dev.txt

$(INSTALLED): requirements-dev.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and \
		"vlrepro needs Python 3.11 or newer. Name one: make PYTHON=python3.12")'
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --requirement requirements-dev.txt
	$(BIN)/python -m pip install --no-deps --editable .
	@touch $@
