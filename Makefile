PYTHON ?= python3
BIN := .venv/bin
# The variables also pin the tools that pip builds with. It reads the first for those until 25.3, and then the second.
PIP := PIP_CONSTRAINT=constraints.txt PIP_BUILD_CONSTRAINT=constraints.txt \
	$(BIN)/python -m pip install --quiet --disable-pip-version-check
ENSURE := sh scripts/ensure-installed.sh
KERNELS := src/turnout/kernels/compiled.pyx $(wildcard src/turnout/kernels/native/*)
# Installing compiles the kernels, so it is repeated when they change.
INSTALLED := pyproject.toml setup.py constraints.txt $(KERNELS)
# If compiling fails, the twins must serve, and not a build of older kernels.
REMOVE_COMPILED := rm -f src/turnout/kernels/compiled.*.so
# A test mostly waits for its processes, so there is one worker more than a small machine has cores.
WORKERS ?= 3
PYTEST = $(BIN)/pytest --numprocesses $(WORKERS) --dist loadfile
PROTOC := build/protoc
PROTOS_OUT ?= src
FUZZ := build/fuzz
FUZZ_SECONDS ?= 1800
FUZZ_INPUT ?= $(FUZZ)/corpus
# The fuzzer makes its inputs with the twins, so that only the calls that it checks reach the build under test.
FUZZER := TURNOUT_KERNELS=python $(BIN)/python -m tests.kernels
FUZZ_CFLAGS = -shared -fPIC -g -Isrc/turnout/kernels \
	-I$(shell $(BIN)/python -c 'import sysconfig; print(sysconfig.get_path("include"))')
# Tests start hundreds of brokers, and each would compile the package anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test quick soak compat simulate chaos sweep fuzz fuzz-coverage lint bench protos java jars spark-classes bookies

run: .venv/.runtime
	@$(ENSURE) java $(BIN)/python || echo "Starting without Java: the broker works, but Spark jobs will not." >&2
	@exec $(BIN)/turnout standalone $(ARGS)

test: .venv/.dev java
	@$(MAKE) --no-print-directory --jobs 3 lint jars spark-classes $(PROTOC)
	TURNOUT_KERNELS= $(PYTEST) -m "not soak and not compat"
	TURNOUT_KERNELS=python $(PYTEST) -m "not soak and not compat" tests/wire tests/topics tests/kernels/test_selection.py

quick: lint
	$(PYTEST) -m "not jvm and not slow and not soak and not compat"

soak: WORKERS = 2
soak: .venv/.dev java jars spark-classes
	$(PYTEST) -m soak

compat: .venv/.dev java jars spark-classes
	$(BIN)/pytest -m compat

simulate: .venv/.dev
	@$(BIN)/python -m tests.simulation $(ARGS)

chaos: .venv/.dev java
	$(BIN)/python -m tests.chaos $(ARGS)

sweep: .venv/.dev java
	$(BIN)/pytest -s tests/chaos/test_sweep.py

# libFuzzer looks for a custom mutator as it is loaded, so that of Atheris must be preloaded with it.
fuzz: $(FUZZ)/sanitized.so $(FUZZ)/packages | $(FUZZ)/corpus
	LD_PRELOAD="$$(echo $(FUZZ)/packages/asan_with_fuzzer.so $(FUZZ)/packages/atheris/custom_mutator.*.so)" \
		PYTHONPATH=$(FUZZ)/packages PYTHONMALLOC=malloc ASAN_OPTIONS=detect_leaks=0 \
		$(FUZZER) fuzz $< $(FUZZ_INPUT) -max_total_time=$(FUZZ_SECONDS) -artifact_prefix=$(FUZZ)/ $(ARGS)

fuzz-coverage: $(FUZZ)/counting.so | $(FUZZ)/corpus
	rm -f $(FUZZ)/*.gcda
	$(FUZZER) replay $< $(FUZZ_INPUT)
	gcov --stdout --source-prefix src/turnout/kernels $(FUZZ)/*.gcda 2>/dev/null > $(FUZZ)/coverage.txt
	@awk -F: '$$3 == "Source" { file = $$4 } file !~ /^native/ || $$1 ~ /-/ { next } { all++ } \
		$$1 ~ /#/ { missed++; print file ":" $$2 + 0 " was not reached" } \
		END { print all - missed " of " all " lines were reached" }' $(FUZZ)/coverage.txt

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.bench java jars
	$(BIN)/python -m benchmarks $(ARGS)

# The compiler's stubs leave out that a bool field, like any other, may be given as None.
protos: $(PROTOC)
	PYTHONPATH=$(PROTOC) $(BIN)/python -m grpc_tools.protoc -Isrc --python_out=$(PROTOS_OUT) --pyi_out=$(PROTOS_OUT) \
		src/turnout/protocol/pb/*.proto
	perl -pi -e 's/: bool = /: _Optional[bool] = /g' $(PROTOS_OUT)/turnout/protocol/pb/*.pyi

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
	@$(REMOVE_COMPILED)
	@$(PIP) -e .
	@touch $@

.venv/.dev: $(INSTALLED) | $(BIN)/python
	@$(REMOVE_COMPILED)
	$(PIP) -e '.[dev]'
	@$(BIN)/python -c 'import turnout.kernels.compiled' || { echo "The tests need the compiled kernels, and so a C" \
		"compiler and Python's headers. To see what failed, run: $(BIN)/python setup.py build_ext" >&2; exit 1; }
	@touch $@ .venv/.runtime

.venv/.bench: .venv/.dev
	$(PIP) -e '.[bench]'
	@touch $@

# Generated code loads only on a protobuf as new as its compiler, so this is the compiler of the oldest that we allow.
# It is kept out of .venv, where it would demand that protobuf.
$(PROTOC): constraints.txt | $(BIN)/python
	rm -rf $@
	$(PIP) --no-deps --target $@ grpcio-tools

$(FUZZ)/corpus:
	mkdir -p $@

$(FUZZ)/packages: constraints.txt | .venv/.dev
	rm -rf $@
	$(PIP) --target $@ atheris

$(FUZZ)/compiled.c: $(KERNELS) constraints.txt | .venv/.dev $(FUZZ)/corpus
	$(BIN)/cython --line-directives --output-file $@ $<

$(FUZZ)/sanitized.so: $(FUZZ)/compiled.c
	@$(ENSURE) clang $(BIN)/python --unattended
	clang $(FUZZ_CFLAGS) -O1 -DTURNOUT_FUZZING -DCYTHON_USE_FREELISTS=0 \
		-fsanitize=address,undefined,fuzzer-no-link -fno-sanitize-recover=all -o $@ $<

$(FUZZ)/counting.so: $(FUZZ)/compiled.c
	gcc $(FUZZ_CFLAGS) --coverage -o $@ $<
