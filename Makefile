PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
ARGS ?= env=cartpole verifier=smt
PIP_INSTALL := $(BIN)/python -m pip install --constraint constraints.txt

.PHONY: install run test test-extras lint bench

install: $(VENV)/.installed

run: install
	$(BIN)/python run.py $(ARGS)

test: install
	$(BIN)/python -m pytest -n 2

test-extras: $(VENV)/.extras
	$(BIN)/python -m pytest -m extras

# Over an hour on two cores. ONLY="crown smc" renews only those rows of docs/benchmarks.md.
bench: $(VENV)/.extras
	$(BIN)/python -m benchmarks $(ONLY)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(VENV)/.installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; (3, 11) <= sys.version_info < (3, 14) or sys.exit("saferl needs Python 3.11 to 3.13. Name one: make PYTHON=python3.13")'
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(PIP_INSTALL) --editable '.[dev]'
	touch $@

$(VENV)/.extras: $(VENV)/.installed
	$(PIP_INSTALL) --editable '.[peers,submitit]' ray
	@# Without its dependencies, which are for AWS and would replace the pinned cloudpickle and joblib.
	$(PIP_INSTALL) --no-deps hydra-ray-launcher
	touch $@
