# .python-version names the newest Python that Open3D is built for. The demo also runs on a later one.
WANTED := $(shell cat .python-version)
PYTHON ?= $(shell scripts/find-python.sh $(WANTED))
BIN := .venv/bin

.PHONY: demo test test-install lint setup wanted-python

demo: .venv/.torch
	$(BIN)/o3d-nir demo --force

# Without a virtual display or micromamba, the tests of the window or of PyTorch3D skip, and say why.
test: lint $(if $(shell command -v micromamba),.venv/pytorch3d/.installed)
	@scripts/system-packages.sh window || true
	$(BIN)/pytest -ra --numprocesses 2 --dist worksteal

test-install: wanted-python
	scripts/check-install.sh $(PYTHON) "$$(scripts/find-python.sh 3.15)"

lint: setup
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

setup: wanted-python
	@$(MAKE) --no-print-directory --silent .venv/.dev
	@scripts/system-packages.sh open3d

# An environment that the demo made with a later Python is made again.
wanted-python:
	@$(PYTHON) -V | grep -q ' $(WANTED)\.' || { echo "The tests need Python $(WANTED), for Open3D: run 'uv python install $(WANTED)' or 'pyenv install $(WANTED)', or see python.org/downloads" >&2; exit 1; }
	@[ ! -e $(BIN)/python ] || $(BIN)/python -V | grep -q ' $(WANTED)\.' || rm -rf .venv

.venv/.torch .venv/.dev: .venv/.%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --editable ".[$*]"
	@touch $@ .venv/.torch

# PyTorch3D has no wheel, and conda-forge's build needs a Python and a torch of its own.
.venv/pytorch3d/.installed: | setup
	micromamba create --yes --quiet --prefix $(CURDIR)/$(@D) --channel conda-forge pytorch3d=0.7.4
	@touch $@

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 14) or sys.exit("Python 3.14 or later is needed; see python.org/downloads")'
	@scripts/system-packages.sh venv $(PYTHON)
	$(PYTHON) -m venv .venv
