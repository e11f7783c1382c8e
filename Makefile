PYTHON_VERSION := $(shell cat .python-version)

ifeq ($(OS),Windows_NT)
PYTHON ?= py -$(PYTHON_VERSION)
BIN := .venv/Scripts
else
PYTHON ?= python$(PYTHON_VERSION)
BIN := .venv/bin
endif

.PHONY: run test check docs results benchmarks

run: .venv/installed
	"$(BIN)/python" -m bearing.train $(ARGS)

# One single-threaded process for each core is faster than one process that uses them all.
test: .venv/installed
	OMP_NUM_THREADS=1 "$(BIN)/python" -m pytest --numprocesses=auto --maxprocesses=4 $(ARGS)

check: .venv/installed
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy" bearing

# Builds the manual and the API reference; open site/index.html. A broken link or a malformed docstring fails it.
docs: .venv/installed
	"$(BIN)/python" -m sphinx --fail-on-warning --fresh-env --quiet --conf-dir docs . site

# The accuracies in the docs; the script says which need recordings of yours. It takes hours on a CPU, and resumes.
results: .venv/installed
	PATH="$$PWD/$(BIN):$$PATH" bash benchmarks/results.sh

benchmarks: .venv/installed
	"$(BIN)/python" -m benchmarks $(ARGS)

.venv/installed: pyproject.toml .python-version
	@$(PYTHON) -c "" 2>/dev/null || { \
	  echo "Cannot run $(PYTHON). Install Python $(PYTHON_VERSION) from python.org, with your package manager, or with" \
	    "'pyenv install $(PYTHON_VERSION)'. If it is installed under another name, run: make PYTHON=/path/to/python" >&2; \
	  exit 1; }
	@if [ -e "$(BIN)/python" ] && [ "$$("$(BIN)/python" -V | cut -d. -f1,2)" != "$$($(PYTHON) -V | cut -d. -f1,2)" ]; then \
	  echo ".venv was created with $$("$(BIN)/python" -V), not $$($(PYTHON) -V). Delete .venv, and run make again." >&2; \
	  exit 1; fi
	$(PYTHON) -m venv .venv
	"$(BIN)/python" -m pip install --quiet --editable ".[dev]"
	echo done > $@
