PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-install lint setup

# The demo does not use Open3D, so it goes on where that cannot load.
demo: .venv/.installed
	@scripts/system-packages.sh open3d || true
	$(BIN)/o3d-nir demo --force

# Without a virtual display or micromamba, the tests of the window or of PyTorch3D skip, and say why.
test: lint $(if $(shell command -v micromamba),.venv/pytorch3d/.installed)
	@scripts/system-packages.sh window || true
	$(BIN)/pytest -ra --numprocesses 2 --dist worksteal

test-install: setup
	scripts/check-install.sh $(PYTHON)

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

# PyTorch3D has no wheel, and conda-forge's build needs a Python and a torch of its own.
.venv/pytorch3d/.installed: | $(BIN)/pip
	micromamba create --yes --quiet --prefix $(CURDIR)/$(@D) --channel conda-forge pytorch3d=0.7.4
	@touch $@

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or later is needed: make PYTHON=python3.11")'
	@scripts/system-packages.sh venv $(PYTHON)
	$(PYTHON) -m venv .venv
