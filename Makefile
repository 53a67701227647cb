# Each target sets up .venv first. PYTHON names the interpreter for it: 3.11 or later.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint fuzz bench docs clean

demo: $(VENV)/.installed
	$(BIN)/fuseir dump examples/chain.fuse
	$(BIN)/fuseir run examples/chain.fuse --check
	$(BIN)/fuseir bench examples/chain.fuse --dim N=8192

test: $(VENV)/.installed-dev
	$(BIN)/pytest -n auto --dist worksteal

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The same generated tests as `make test`, with fresh seeds and many more cases.
fuzz: $(VENV)/.installed-dev
	$(BIN)/pytest -n auto -m fuzz --hypothesis-profile long

bench: $(VENV)/.installed
	for file in examples/*.fuse; do $(BIN)/fuseir bench $$file || exit 1; done

docs: $(VENV)/.installed
	$(BIN)/python scripts/op_reference.py > docs/ops.md

clean:
	rm -rf $(VENV) build dist fuseir.egg-info

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable .
	touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[dev]'
	touch $@ $(VENV)/.installed
