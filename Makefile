PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Compiling every module of torch and Ray takes minutes. Those in use are compiled at their first import, and kept.
INSTALL := $(BIN)/python -m pip install --disable-pip-version-check --no-compile
unexport PYTHONDONTWRITEBYTECODE
PYTEST := $(BIN)/python -m pytest

# The GPU stack is several GB, so it is installed only where there is a GPU. GPU=yes or GPU=no overrides the guess.
GPU ?= $(shell nvidia-smi -L 2>/dev/null | grep -q '^GPU' && echo yes || echo no)
ifeq ($(GPU),yes)
REQUIREMENTS := requirements.txt
else
REQUIREMENTS := requirements-app.txt
TEST_TORCH := torch==2.13.0
# With no GPU nothing is timed, so test files may run side by side. Servers, browsers and torch's threads all poll, so
# more workers or threads than cores make the suite slower.
PYTEST := OMP_NUM_THREADS=1 $(PYTEST) -n auto --maxprocesses 4 --dist loadfile
endif
INSTALLED := $(VENV)/.installed-gpu-$(GPU)

.PHONY: run install install-dev test lint pytest browser

run: install
	$(BIN)/workbench app $(ARGS)

install: $(INSTALLED)

install-dev: $(INSTALLED)-dev

test: lint pytest

pytest: browser
	$(PYTEST) $(ARGS)

lint: install-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

browser: install-dev
	@command -v chromium-headless-shell >/dev/null || command -v chromium >/dev/null || $(BIN)/playwright install chromium

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit("Python 3.11 or later is needed: make PYTHON=python3.11" if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv $(VENV) || { rm -f $@; exit 1; }

$(INSTALLED): pyproject.toml requirements.txt requirements-app.txt | $(BIN)/python
	$(INSTALL) -r $(REQUIREMENTS) -e .
	@touch $@

$(INSTALLED)-dev: requirements-dev.txt $(INSTALLED)
	$(INSTALL) -r $(REQUIREMENTS) -r requirements-dev.txt $(TEST_TORCH)
	@touch $@
