PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: demo test lint wheel benchmark

demo: .venv/product
	$(BIN)/matchless demo

test: lint wheel
	$(BIN)/pytest --numprocesses 2

lint: .venv/test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

wheel: .venv/product
	$(BIN)/python tests/wheel_check.py

benchmark: .venv/peers
	$(BIN)/python -m benchmarks $(SUITE)

.venv/product: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) --upgrade pip
	$(INSTALL) --editable .
	touch $@

.venv/test: .venv/product
	$(INSTALL) --group test
	touch $@

.venv/peers: .venv/test
	$(INSTALL) --group peers
	touch $@
