# `make` builds the VS Code extension, `make demo` shows the product, `make test` runs every check.

PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip --disable-pip-version-check install -q --no-compile -c constraints.txt
# Enough to find a call that another platform lacks, in a fifth of the time.
STDLIB_ONLY := --no-site-packages --ignore-missing-imports --no-warn-unused-ignores --disable-error-code union-attr
export PATH := $(PATH):$(CURDIR)/.tools/node/bin

.PHONY: vsix demo test types lint quick-lint editors screenshots clean

vsix: $(BIN)/python node_modules/.package-lock.json
	$(BIN)/python extension/build.py dist/tensorsight.vsix

demo: $(VENV)/.installed
	$(BIN)/tensorsight demo

# A file's tests stay on one worker, since they may share an editor or a kernel.
# Where bytecode is not cached, each of the many processes that the tests start would compile torch again.
PYTEST := OMP_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE= PATH="$(CURDIR)/$(BIN):$$PATH" \
	$(BIN)/python -m pytest -n 2 --dist loadfile --no-loadscope-reorder --durations=25

# A device changes torch for the whole process, so its tests get a run of their own.
test:
	$(MAKE) -j2 editors $(VENV)/.installed-dev
	$(MAKE) -j2 lint
	$(PYTEST)
	TENSORSIGHT_TEST_DEVICE=sim $(PYTEST) $(addprefix tests/,accelerator cuda nan capture crash diff health sampling)

types: $(VENV)/.installed-dev
	$(BIN)/mypy

lint: types quick-lint

quick-lint: $(VENV)/.installed-dev node_modules/.package-lock.json
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	for platform in win32 darwin; do $(BIN)/mypy $(STDLIB_ONLY) --platform $$platform \
		--cache-dir .mypy_cache/$$platform || exit; done
	npm run --silent check

editors:
	sh .ci/install-editors

screenshots: $(VENV)/.installed-dev node_modules/.package-lock.json editors
	$(BIN)/python -m tests.e2e.screenshots
	$(BIN)/python -m tests.jupyter.screenshot

clean:
	rm -rf build dist

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.version_info < (3, 11) and sys.exit("Python 3.11+ is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) -e .
	touch $@

$(VENV)/.installed-dev: pyproject.toml constraints.txt requirements-dev.txt | $(BIN)/python
	$(PIP) -e '.[jupyter,tensorboard]' -r requirements-dev.txt
	touch $@ $(VENV)/.installed

node_modules/.package-lock.json: package.json package-lock.json
	@command -v npm >/dev/null || { echo 'Node 20+ is needed: install it, or run `make editors`' >&2; exit 1; }
	npm ci --no-audit --no-fund
