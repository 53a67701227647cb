# Each target sets up .venv first. PYTHON names the interpreter for it: 3.11 or later.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

# Without bytecode files, each process that a test starts would compile the whole package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-newest test-versions test-platforms test-gpu bench-gpu lint check-install fuzz numpy-tests bench sweep docs clean

demo: $(VENV)/.installed
	$(BIN)/fuseir dump examples/chain.fuse
	$(BIN)/fuseir run examples/chain.fuse --check
	$(BIN)/fuseir bench examples/chain.fuse --dim N=8192

test: $(VENV)/.installed-dev
	$(BIN)/pytest -n auto --dist worksteal

# These three install other Pythons under build/, with micromamba. The last also needs apt on x86-64 Debian.
IN := PYTHON=$(PYTHON) scripts/in_environment.sh
PYTEST := -m pytest -n auto --dist worksteal
# What a version or a system is most likely to change.
QUICK := tests/runtime tests/arrays $(addprefix tests/python/test_,versions.py source.py shortcuts.py python.py)

test-newest:
	$(IN) newest $(PYTEST) $(QUICK)

test-versions:
	for name in oldest newest; do $(IN) $$name $(PYTEST) || exit; done
	for name in 3.12 3.13 3.14 3.14t; do $(IN) $$name $(PYTEST) $(QUICK) || exit; done
	for name in mkl openmp; do $(IN) $$name $(PYTEST) tests/runtime || exit; done

test-platforms:
	for name in aarch64 windows; do \
	  $(IN) $$name -m fuseir run examples/chain.fuse --check && \
	  $(IN) $$name -m pytest tests/runtime tests/python/test_versions.py || exit; done

# These two need an NVIDIA GPU. CuPy and torch are used if they are installed, and the benchmark needs CuPy.
test-gpu: $(VENV)/.installed-dev
	$(BIN)/pytest -n 4 tests/cuda --gpu
	$(BIN)/python -m tests.fuzz --device cuda --programs 500 --seconds 240

bench-gpu: $(VENV)/.installed-dev
	$(BIN)/python benchmarks/gpu.py

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

check-install:
	PYTHON=$(PYTHON) scripts/check_install.sh

# The generated tests of `make test`, with fresh seeds and many more cases.
fuzz: $(VENV)/.installed-dev
	$(BIN)/python -m tests.fuzz --programs 50000
	$(BIN)/pytest -n auto -m fuzz --hypothesis-profile long

# The installed NumPy's own tests, with `jit` on each. FLAGS="--cases 4" samples the parametrized ones.
numpy-tests: $(VENV)/.installed-dev
	$(BIN)/python -m tests.numpy_suite $(FLAGS)

bench: $(VENV)/.installed-dev
	$(BIN)/python benchmarks/compare.py

# Each supported function against NumPy. FLAGS="np.argmax 'math.*'" chooses some.
sweep: $(VENV)/.installed-dev
	$(BIN)/python benchmarks/sweep.py $(FLAGS)

docs: $(VENV)/.installed-dev
	$(BIN)/python -X utf8 scripts/op_reference.py > docs/ops.md
	$(BIN)/python -X utf8 scripts/supported_functions.py > docs/supported.md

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
