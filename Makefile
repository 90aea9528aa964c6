PYTHON ?= python3
BIN := .venv/bin
PIP := pip install --quiet --disable-pip-version-check
# A scenario often waits, so two cores have room for three. Tests are dealt out one by one, the long ones first.
PYTEST := $(BIN)/pytest -n 3 --maxschedchunk 1
# The tests start sparkctl thousands of times.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: campaign demo drift lint lock test test-all test-broad test-engines test-lab

demo: .venv/installed
	@$(BIN)/sparkctl demo

test: .venv/installed-all
	$(PYTEST) -m "not (broad or stand_ins)" -p tests.lab.left_out $(ARGS)

# Needs root. With ARGS=--short, only the main job.
test-lab: .venv/installed-all
	$(BIN)/python -m tests.lab $(ARGS)

test-engines: .venv/installed-all
	$(BIN)/python -m tests.engines $(ARGS)

drift: .venv/installed-all
	$(BIN)/python -m scripts.drift $(ARGS)

test-broad: .venv/installed-all
	$(PYTEST) -m "broad or stand_ins"
	$(BIN)/python -m tests.campaign --faults 50 --seed 1

test-all: lint test-broad test test-lab test-engines drift

campaign: .venv/installed-all
	$(BIN)/python -m tests.campaign.virtual --faults 100000 --jobs 2
	$(BIN)/python -m tests.campaign --faults 1000 --seed 1 --seed 2
	$(BIN)/python -m tests.campaign --sweep

lint: .venv/installed-all node_modules/.package-lock.json
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo
	node_modules/.bin/biome ci --error-on-warnings
	$(BIN)/python -m scripts.page_types >node_modules/api.d.ts
	node_modules/.bin/tsc
	$(BIN)/python -m scripts.page_libraries --check

# Only the checks of the web page need Node.js. The page has no build step.
node_modules/.package-lock.json: package.json package-lock.json
	npm ci --include=dev --ignore-scripts --no-audit --no-fund --loglevel=error
	@touch $@

# Takes the newest version of every library, in an environment of its own.
lock:
	$(PYTHON) -m venv --clear .venv/lock
	.venv/lock/bin/$(PIP) --editable '.[test,lint,lab]'
	{ echo '# The libraries that `make` installs. `make lock` writes this file.'; \
	  .venv/lock/bin/pip freeze --exclude-editable; } >requirements.lock
	rm -r .venv/lock

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "sparkctl needs Python 3.11 or later")'
	$(PYTHON) -m venv .venv

# The variable, unlike the option, also holds for the tools that build the package.
.venv/installed: pyproject.toml requirements.lock | $(BIN)/pip
	PIP_CONSTRAINT=requirements.lock $(BIN)/$(PIP) --editable .
	@touch $@

.venv/installed-all: pyproject.toml requirements.lock | $(BIN)/pip
	PIP_CONSTRAINT=requirements.lock $(BIN)/$(PIP) --editable '.[test,lint,lab]'
	@touch $@
