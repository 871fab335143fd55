PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint setup

# The demo does not use Open3D, so it goes on where that cannot load.
demo: .venv/.installed
	@scripts/system-packages.sh open3d || true
	$(BIN)/o3d-nir demo --force

test: lint
	$(BIN)/pytest

lint: setup
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

setup: .venv/.installed
	@scripts/system-packages.sh open3d

.venv/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --editable ".[dev]"
	@touch $@

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or later is needed: make PYTHON=python3.11")'
	@scripts/system-packages.sh venv $(PYTHON)
	$(PYTHON) -m venv .venv
