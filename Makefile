PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt
CORE_TESTS := $(addprefix tests/,runtime costs assignment frames files) \
	$(addprefix tests/cli/test_,matching_commands.py transport_command.py table_flags.py)

.PHONY: demo test oldest lint wheel docs pictures benchmark

demo: .venv/product
	$(BIN)/matchless demo

# Two processes share the cores, so torch's threads must sleep while they wait, and not spin.
test: lint docs wheel
	OMP_WAIT_POLICY=passive $(BIN)/pytest --numprocesses 2

# The core's tests, under exactly the lower bounds in pyproject.toml. Torch is left out.
oldest: .venv/oldest/installed
	NUMBA_CACHE_DIR=.venv/oldest/kernels .venv/oldest/bin/pytest --numprocesses 2 $(CORE_TESTS)

lint: .venv/test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The manual as a site, in build/site. A broken link or anchor fails it. Ruff formats its signatures.
# Its search needs a server, such as `.venv/bin/mkdocs serve`.
docs: .venv/docs
	PATH="$(BIN):$$PATH" mkdocs build

pictures: .venv/test
	$(BIN)/python -m docs.tools.pictures

wheel: .venv/product
	$(BIN)/python tests/wheel_check.py

benchmark: .venv/peers
	$(BIN)/python -m benchmarks $(SUITE)

.venv/product: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) --upgrade pip
	$(INSTALL) --editable .
	touch $@

.venv/docs: .venv/product
	$(INSTALL) --group docs
	touch $@

.venv/test: .venv/product
	$(INSTALL) --group test
	touch $@

.venv/peers: .venv/test
	$(INSTALL) --group peers
	touch $@

.venv/oldest/installed: pyproject.toml
	$(PYTHON) -m venv --clear $(@D)
	grep -oE '[a-z0-9-]+>=[0-9.]+' $< | sed 's/>=/==/' > $(@D)/bounds.txt
	$(@D)/bin/pip install --quiet --constraint $(@D)/bounds.txt --editable '.[plot,hdf5,shapes]' \
		hypothesis pandas pytest pytest-xdist xlsxwriter
	touch $@
