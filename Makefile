PYTHON ?= python3
BIN := .venv/bin

.PHONY: campaign demo test test-lab lint

demo: .venv/installed
	@$(BIN)/sparkctl demo

test: .venv/installed-test
	$(BIN)/pytest -n 3 --dist worksteal -p tests.lab.left_out $(ARGS)

# Needs root.
test-lab: .venv/installed-test,lab
	$(BIN)/python -m tests.lab $(ARGS)

campaign: .venv/installed-test
	$(BIN)/python -m tests.campaign --faults 1000 --seed 1 --seed 2
	$(BIN)/python -m tests.campaign --sweep

lint: .venv/installed-test,lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "sparkctl needs Python 3.11 or later")'
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	@touch $@

.venv/installed-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[$*]'
	@touch $@
