PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt
ENSURE := sh scripts/ensure-installed.sh
# Installing compiles the kernels, so it is repeated when they change.
INSTALLED := pyproject.toml setup.py constraints.txt $(wildcard src/turnout/kernels/*.pyx src/turnout/kernels/native/*)
# A test mostly waits for its processes, so there is one worker more than a small machine has cores.
WORKERS ?= 3
PYTEST := $(BIN)/pytest --numprocesses $(WORKERS) --dist loadfile
# Tests start hundreds of brokers, and each would compile the package anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test quick soak compat simulate chaos sweep lint bench protos java jars spark-classes bookies

run: .venv/.runtime
	@$(ENSURE) java $(BIN)/python || echo "Starting without Java: the broker works, but Spark jobs will not." >&2
	@exec $(BIN)/turnout standalone $(ARGS)

test: .venv/.dev java
	@$(MAKE) --no-print-directory --jobs 3 lint jars spark-classes
	$(PYTEST) -m "not soak and not compat"

quick: lint
	$(PYTEST) -m "not jvm and not slow and not soak and not compat"

soak compat: .venv/.dev java jars spark-classes
	$(BIN)/pytest -m $@

simulate: .venv/.dev
	@$(BIN)/python -m tests.simulation $(ARGS)

chaos: .venv/.dev java
	$(BIN)/python -m tests.chaos $(ARGS)

sweep: .venv/.dev java
	$(BIN)/pytest -s tests/chaos/test_sweep.py

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.bench java jars
	$(BIN)/python -m benchmarks $(ARGS)

protos: .venv/.dev
	$(BIN)/python -m grpc_tools.protoc -Isrc --python_out=src --pyi_out=src src/turnout/protocol/pb/*.proto

java: .venv/.runtime
	@$(ENSURE) java $(BIN)/python --unattended

jars: .venv/.runtime java
	@$(BIN)/python -m tests.support.jvm.jars

spark-classes: .venv/.dev java
	@$(BIN)/python -m tests.support.jvm.spark_classes || echo "Spark will start more slowly in the tests." >&2

bookies: .venv/.runtime java
	@exec $(BIN)/python -m tests.support.jvm $(ARGS)

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Turnout needs Python 3.11 or newer. Name one: make run PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

.venv/.runtime: $(INSTALLED) | $(BIN)/python
	@echo "Installing Turnout into .venv (PySpark is large: allow a minute or two)" >&2
	@$(PIP) -e .
	@touch $@

.venv/.dev: $(INSTALLED) | $(BIN)/python
	$(PIP) -e '.[dev]'
	@touch $@ .venv/.runtime

.venv/.bench: .venv/.dev
	$(PIP) -e '.[bench]'
	@touch $@
