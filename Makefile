PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint pins.txt --editable
PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadfile -rs

.PHONY: run test test-slow test-all lint benchmark

run: .venv/installed
	$(BIN)/attnlake run

test: .venv/installed-dev
	$(PYTEST) -m 'not slow'

test-slow: .venv/installed-dev
	$(PYTEST) -m slow

test-all: test test-slow

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	mkdir -p .mypy && ln -sfn .. .mypy/attnlake
	$(BIN)/mypy -p attnlake
	PYTHONPATH=.mypy $(BIN)/lint-imports

benchmark: .venv/installed-dev
	$(BIN)/python benchmarks/speed.py

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "attnlake needs Python 3.11 or newer: make PYTHON=python3.12 ...")'
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml pins.txt | $(BIN)/python
	$(INSTALL) .
	touch $@

.venv/installed-dev: pyproject.toml pins.txt | $(BIN)/python
	$(INSTALL) '.[dev]'
	touch $@ .venv/installed
