PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet -c constraints.txt
# uv installs the tests' 170 packages several times as fast as pip. It reads none of pip's settings,
# so it is told pip's index, and pip still chooses the build of torch.
PIP_INDEX = $${PIP_INDEX_URL:-$$($(BIN)/python -m pip config get global.index-url 2>/dev/null)}
UV = UV_DEFAULT_INDEX="$(PIP_INDEX)" $(BIN)/uv pip install --quiet -p $(BIN)/python -c constraints.txt

# PyPI's torch for Linux brings about 3 GB of CUDA libraries. TORCH=cpu or TORCH=gpu decides.
TORCH ?= $(if $(shell command -v nvidia-smi),gpu,cpu)
CPU_INDEX ?= https://download.pytorch.org/whl/cpu
# Where that index cannot be reached, the next step takes PyPI's build.
cpu_build = $(if $(filter cpu-Linux,$(TORCH)-$(shell uname -s)),$(PIP) --no-deps --retries 0 \
	--timeout 15 --index-url $(CPU_INDEX) $(1) 2>/dev/null || echo "Taking $(lastword $(1)) from PyPI." >&2)

# The tests' packages are installed without bytecode, since they import few of those files.
unexport PYTHONDONTWRITEBYTECODE

# `make test TESTS=` runs the slow ones too.
TESTS ?= not slow

.PHONY: demo test lint pytest

demo: .venv/.installed
	@$(BIN)/graphrobust run quickstart --threads 1 --table

test: .venv/.installed-dev
	@$(MAKE) --no-print-directory -j 2 lint pytest

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

pytest: .venv/.installed-dev
	$(BIN)/pytest -q -n auto --maxprocesses 4 --dist worksteal -m '$(TESTS)'

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/python
	@$(call cpu_build,torch)
	$(PIP) -e .
	touch $@

.venv/.installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	@$(call cpu_build,--no-compile torch)
	@$(call cpu_build,torchvision)
	$(PIP) --no-compile --no-deps torch torchvision uv
	$(UV) -e '.[dev,deeprobust]' || $(PIP) --no-compile -e '.[dev,deeprobust]'
	touch $@ .venv/.installed
