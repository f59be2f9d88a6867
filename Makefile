# Every target sets up the tools that it lacks, inside the checkout. Further targets are in make/.
# `make help` prints the `##` comments, under the `##@` headings.
export PATH := $(CURDIR)/.tools/bin:$(PATH)
# The make 3.81 of macOS finds programs on that PATH only when it goes through a shell.
SHELL := /usr/bin/env bash

# Incremental state makes a first build a fifth slower, and the module, which takes longest, cannot use it.
export CARGO_INCREMENTAL ?= 0
MAKEFLAGS += --no-print-directory

SETUP := scripts/setup.sh
TARGET_DIR := $(or $(CARGO_TARGET_DIR),$(CURDIR)/target)
WASM32 := --target wasm32-unknown-unknown
WASM := $(TARGET_DIR)/wasm32-unknown-unknown/wasm/ragweir.wasm
# RUSTFLAGS are meant for the host, and would replace those in .cargo/config.toml.
COMPILE_FILTER := env -u RUSTFLAGS cargo rustc --locked -p ragweir --lib --features envoy --crate-type cdylib $(WASM32)
COMPILE_WASM := $(COMPILE_FILTER) --profile wasm
BINARIES := --bin ragweir --bin ragweir-bridge
# `dev` builds the CLI and the bridge minutes sooner. The module is the same either way.
NATIVE_PROFILE ?= release
NATIVE := $(TARGET_DIR)/$(NATIVE_PROFILE:dev=debug)
# With the whole workspace's features, a `dev` build reuses what the Rust tests compiled.
NATIVE_PACKAGES := $(if $(filter dev,$(NATIVE_PROFILE)),--workspace,-p ragweir-cli -p ragweir-bridge)
# The tests run the release's module with an unoptimised CLI and bridge, which are kept apart from dist/.
TEST_BUILD := $(TARGET_DIR)/test-build
# Every script that starts ragweir for them has to read this variable.
ON_TEST_BUILD := E2E_DIST="$(TEST_BUILD)"
DEMO := $(CURDIR)/.tools/demo

# pyproject.toml gives pytest these folders too.
PYTHON := PYTHONPATH=scripts:tests:tests/drills:bench:examples/pgvector-rag python
TYPED_PYTHON := $(wildcard examples/sample-backend/*.py scripts/*.py tests/drills/*.py) examples/pgvector-rag/pgvector_rag \
	bench/ragweir_bench tests/rig $(addprefix tests/drills/,fleet neighbours real_programs)
PYTEST_ARGS ?= tests/e2e

# Steps of other targets, which `make help` leaves out.
INTERNAL := quick-build test-build lint-help e2e-tools

.PHONY: help demo quick pgvector-rag build wasm package envoy-configs docs clean test lint lint-rust lint-scripts test-rust test-wasm test-e2e test-demo test-slow
.DEFAULT_GOAL := build
.NOTPARALLEL:

##@ Try it

demo: quick ## Show a miss, a hit, a purge, a 429, a live stream, a budget and a failover, through real Envoy and Redis
	@echo
	@echo "This build is for trying ragweir out. To put it in front of your own backend, run"
	@echo '  export PATH="$(DEMO):$$PATH"'
	@echo "and then 'ragweir up'. For production, 'make build' puts the optimised release in dist/."
	@echo
	@E2E_DIST="$(DEMO)" $(PYTHON) scripts/demo.py

# Envoy and Redis are linked only if they are ours. Otherwise they are on PATH already.
quick: ## Build an unoptimised ragweir into .tools/demo, beside Envoy and Redis
	@echo "Building ragweir, and fetching the programs that it needs. The first time, this takes a few minutes."
	@scripts/side-by-side.sh --mixed '$(MAKE) quick-build' '$(SETUP) python envoy redis'
	@for tool in envoy redis-server; do [[ ! -e .tools/bin/$$tool ]] || ln -sf ../bin/$$tool "$(DEMO)"; done

# Optimising the module would take far longer than Envoy's one start saves.
quick-build:
	@$(SETUP) rust
	@scripts/progress.sh "Compiling the filter" $(COMPILE_FILTER) --config profile.dev.package.ragweir.strip=true
	@RAGWEIR_WASM="$(TARGET_DIR)/wasm32-unknown-unknown/debug/ragweir.wasm" \
		scripts/progress.sh "Compiling the CLI and the bridge" cargo build --locked --workspace $(BINARIES)
	@mkdir -p "$(DEMO)"
	@install "$(TARGET_DIR)"/debug/ragweir{,-bridge} "$(DEMO)"

pgvector-rag: build ## Show edits in PostgreSQL purging the answers of a pgvector app
	@$(SETUP) envoy redis pgvector-rag postgres
	@$(PYTHON) scripts/pgvector_demo.py

help: ## List these targets
	@INTERNAL="$(INTERNAL)" scripts/help.sh $(MAKEFILE_LIST)

##@ Build

# `install` replaces a binary that is running, where `cp` would fail.
build: wasm ## Build the optimised release into dist/
	RAGWEIR_WASM="$(WASM)" cargo build --locked --profile $(NATIVE_PROFILE) $(NATIVE_PACKAGES) $(BINARIES)
	@mkdir -p dist
	install "$(NATIVE)/ragweir" "$(NATIVE)/ragweir-bridge" dist
	install -m 644 "$(WASM)" dist

wasm: ## Build only the filter's Wasm module
	@$(SETUP) rust
	$(COMPILE_WASM)

package: build ## Pack the release into an archive, and the module into an OCI image
	@$(SETUP) python
	@E2E_DIST=dist scripts/package.sh dist

docs: test-build ## Regenerate the manual's reference of policy options and flags
	@$(SETUP) python
	$(PYTHON) scripts/reference.py "$(TEST_BUILD)"

envoy-configs: test-build ## Regenerate the ready configs and the schema in envoy/
	@$(SETUP) helm
	$(ON_TEST_BUILD) scripts/envoy-configs.sh envoy

clean: ## Remove every build and every downloaded tool
	rm -rf dist target .tools

##@ Check

# Downloads and Python's linters run beside the build. The remaining compilers then run at the lowest priority,
# in the gaps that the tests leave. `-o` keeps the long tests from cargo, whose lock the compilers hold.
test: ## Run the checks that CI runs
	@scripts/side-by-side.sh '$(MAKE) test-build test-rust CARGO_TEST_ARGS=--no-run' '$(MAKE) lint-scripts e2e-tools'
	@scripts/side-by-side.sh '$(MAKE) -o test-build -o wasm test-rust test-conformance test-e2e test-demo test-drill MARKS="not slow"' \
		'nice -n 19 $(MAKE) -o wasm test-wasm lint-rust'

# Most of the module's build runs on one core, so the libraries compile beside it. Only the CLI has to wait, to embed it.
test-build:
	@$(SETUP) rust
	@scripts/side-by-side.sh --mixed \
		'scripts/progress.sh "Compiling the filter" $(COMPILE_WASM)' \
		'scripts/progress.sh "Compiling the libraries" cargo build --locked --workspace --lib'
	@RAGWEIR_WASM="$(WASM)" scripts/progress.sh "Compiling the CLI and the bridge" cargo build --locked --workspace $(BINARIES)
	@mkdir -p "$(TEST_BUILD)"
	@install "$(TARGET_DIR)"/debug/ragweir{,-bridge} "$(TEST_BUILD)"
	@install -m 644 "$(WASM)" "$(TEST_BUILD)"

lint: lint-scripts lint-rust ## Run all the linters

lint-scripts: lint-help ## Lint the Python, the shell scripts and this list
	@$(SETUP) linters pytest bench pgvector-rag llm-clients
	shellcheck .ci/run tests/e2e/harness/handover/envoy envoy/*.sh $$(find scripts -name '*.sh')
	ruff check
	ruff format --check
	mypy $(TYPED_PYTHON)

lint-help:
	@$(MAKE) help >/dev/null

lint-rust: ## Run rustfmt and Clippy
	@$(SETUP) rust
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	cargo clippy --locked -p ragweir --lib --test portable --features envoy $(WASM32) -- -D warnings

test-rust: wasm ## Run the Rust tests and the simulation
	@$(SETUP) redis
	RAGWEIR_WASM="$(WASM)" cargo test --locked --workspace $(CARGO_TEST_ARGS)

test-wasm: wasm ## Run the portable tests on wasm32, and check the module's imports
	@$(SETUP) node
	node scripts/check-imports.mjs "$(WASM)"
	CARGO_TARGET_WASM32_UNKNOWN_UNKNOWN_RUNNER='node scripts/run-wasm-tests.mjs' \
		cargo test --locked -p ragweir --test portable $(WASM32)

# A third test keeps two cores busy while another waits.
# With a file's tests in one process, fewer processes need many warm Envoys at once.
# Reordering would leave the files that hold one long test to the end.
test-e2e: test-build e2e-tools ## Test through real Envoy, Redis and PostgreSQL (PYTEST_ARGS=...)
	$(ON_TEST_BUILD) pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder -m "$(MARKS)" $(PYTEST_ARGS)

test-demo: test-build ## Run the demo's tour, and stop
	@$(SETUP) python envoy redis
	DEMO_EXIT=1 $(ON_TEST_BUILD) $(PYTHON) scripts/demo.py

##@ Longer checks

test-slow: ## Run the end-to-end tests that `make test` leaves out, and the demo on its own build
	@$(MAKE) test-e2e MARKS=slow
	@DEMO_EXIT=1 $(MAKE) demo

e2e-tools:
	@$(SETUP) envoy redis pytest pgvector-rag postgres pgbouncer helm llm-clients wrk prometheus

include $(wildcard make/*.mk)

.PHONY: $(INTERNAL)
