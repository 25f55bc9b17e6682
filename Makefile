PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
STUBS ?= client
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)

LOWEST := build/lowest
OLDEST_SDK := build/oldest-sdk
TOOLS := build/tools
# Under root, the tests run PostgreSQL as nobody, who may have no access to this checkout.
POSTGRESQL := $(if $(SUDO),$(CURDIR)/build/postgresql,/opt/covey-postgresql)
export PATH := $(POSTGRESQL)/bin:$(CURDIR)/$(TOOLS)/bin:$(PATH)
# .venv gets no bytecode, and the tests start many processes: each module is compiled at its first import.
unexport PYTHONDONTWRITEBYTECODE
PYTEST_FLAGS := -q -n auto --dist loadfile --no-loadscope-reorder
KERNEL_TESTS := $(addprefix tests/,runtime neighbors engines evaluation preprocessing)

.PHONY: demo test test-integration test-avx2 test-lowest kernels tools lint stubs bench lock

demo: $(READY)
	$(BIN)/python examples/make_table.py build/example.csv
	$(BIN)/covey search build/example.csv --truth planted

test: $(READY)
	$(BIN)/pytest $(PYTEST_FLAGS) --ignore tests/integration

# Against real components on loopback: MinIO, PostgreSQL, a Kubernetes API server, and the oldest SDK stack.
test-integration: $(READY) tools $(OLDEST_SDK)/.ready
	$(BIN)/pytest $(PYTEST_FLAGS) tests/integration

# The kernels again, compiled for AVX2, whose register tiles differ from AVX-512's. Needs an x86-64 CPU.
test-avx2: $(READY)
	NUMBA_CPU_NAME=haswell NUMBA_CPU_FEATURES=+avx,+avx2,+fma,+bmi,+bmi2,+popcnt,+lzcnt,+f16c \
		$(BIN)/pytest $(PYTEST_FLAGS) $(KERNEL_TESTS)

# The tests again, on the lowest versions that pyproject.toml allows. TESTS=tests/cli selects some.
test-lowest:
	rm -rf $(LOWEST) && $(PYTHON) -m venv $(LOWEST)
	$(LOWEST)/bin/python -m pip install -q uv
	$(LOWEST)/bin/uv pip compile -q --python $(LOWEST)/bin/python --resolution lowest-direct --no-deps \
		--extra dask --extra otel --extra sklearn pyproject.toml -o $(LOWEST)/floors.txt
	$(LOWEST)/bin/uv pip install -q --python $(LOWEST)/bin/python -c $(LOWEST)/floors.txt -e ".[dev]"
	$(LOWEST)/bin/pytest $(PYTEST_FLAGS) --ignore tests/integration $(TESTS)

# Fills the kernel cache, so that concurrent test processes do not each compile the same kernels.
kernels: $(READY)
	$(BIN)/python -c "from covey_service.operations.warm_up import warm_up_kernels; warm_up_kernels(True)"

# The programs that tests/deploy and tests/integration need. Needs micromamba and Debian.
tools: $(TOOLS)/.ready

# conda-forge has no promtool. Debian's package is only unpacked, because installing it starts a service.
$(TOOLS)/.ready: Makefile examples/node/package-lock.json
	micromamba create -q -y -p $(CURDIR)/$(TOOLS) -c conda-forge etcd grpcurl jq kubernetes-client kubernetes-server \
		minio-server "nodejs>=20"
	micromamba create -q -y -p $(POSTGRESQL) -c conda-forge postgresql
	$(SUDO) apt-get update -qq
	cd $(TOOLS) && apt-get download -qq prometheus && dpkg -x prometheus_*.deb debian && rm prometheus_*.deb
	cp $(TOOLS)/debian/usr/bin/prometheus $(TOOLS)/debian/usr/bin/promtool $(TOOLS)/bin
	$(TOOLS)/bin/node $(TOOLS)/bin/npm ci --silent --no-audit --no-fund --prefix examples/node
	touch $@

# The SDK's dependencies at their lowest versions. Generated code rejects a runtime that is older than its
# generator, so this environment also has the generator of the stubs.
$(OLDEST_SDK)/.ready: client/pyproject.toml | $(READY)
	rm -rf $(OLDEST_SDK) && $(BIN)/uv venv -q --python $(BIN)/python $(OLDEST_SDK)
	$(BIN)/uv pip install -q --python $(OLDEST_SDK)/bin/python --resolution lowest-direct \
		-r client/pyproject.toml "grpcio-tools>=1.66.2"
	touch $@

# At a release, replace the baseline of `buf breaking`: buf build protos --exclude-source-info -o protos/released.binpb
lint: $(READY) $(OLDEST_SDK)/.ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/buf lint protos
	$(BIN)/buf breaking protos --against protos/released.binpb
	$(BIN)/buf format --diff --exit-code protos
	rm -rf build/stubs && $(MAKE) stubs STUBS=build/stubs
	diff -r -x __pycache__ build/stubs/covey/v1 client/covey/v1 || { echo "Stale stubs: run make stubs"; exit 1; }

stubs: $(READY) $(OLDEST_SDK)/.ready
	rm -rf $(STUBS)/covey/v1 && mkdir -p $(STUBS)/covey/v1 && touch $(STUBS)/covey/v1/__init__.py
	PATH="$(CURDIR)/$(BIN):$$PATH" $(OLDEST_SDK)/bin/python -m grpc_tools.protoc -Iprotos \
		--python_out=$(STUBS) --mypy_out=quiet:$(STUBS) protos/covey/v1/*.proto
	PATH="$(CURDIR)/$(BIN):$$PATH" $(OLDEST_SDK)/bin/python -m grpc_tools.protoc -Iprotos \
		--grpc_python_out=$(STUBS) --mypy_grpc_out=quiet:$(STUBS) protos/covey/v1/service.proto

# ROWS="dbscan kmeans-given/1M" runs only the cases with these prefixes.
bench: .venv/.peers
	$(BIN)/python -m benchmarks $(ROWS)

lock:
	rm -rf build/lock && $(PYTHON) -m venv build/lock
	build/lock/bin/python -m pip install -q -e ".[bench]"
	build/lock/bin/python -m pip list --format=freeze --exclude-editable --exclude pip > constraints.txt

# ELKI and Weka are Debian's packages.
.venv/.peers: $(READY)
	$(BIN)/python -m pip install -q -c constraints.txt -e ".[bench]"
	test -f /usr/share/java/elki.jar -a -f /usr/share/java/weka.jar || { $(SUDO) apt-get update && \
		$(SUDO) apt-get install -y --no-install-recommends elki weka default-jdk-headless; }
	touch $@

# uv is faster than pip, but ignores a user's pip configuration.
$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
ifdef CI
	$(BIN)/python -m pip install -q -c constraints.txt uv
	$(BIN)/uv pip install -q --python $(BIN)/python -c constraints.txt -e ".[dev]"
else
	$(BIN)/python -m pip install -q --no-compile -c constraints.txt -e ".[dev]"
endif
	touch $@
