# Every target sets up the tools that it lacks, inside the checkout. Further targets are in make/.
export PATH := $(CURDIR)/.tools/bin:$(PATH)
# The make 3.81 of macOS finds programs on that PATH only when it goes through a shell.
SHELL := /usr/bin/env bash

SETUP := scripts/setup.sh
TARGET_DIR := $(or $(CARGO_TARGET_DIR),$(CURDIR)/target)
WASM32 := --target wasm32-unknown-unknown
WASM := $(TARGET_DIR)/wasm32-unknown-unknown/wasm/ragweir.wasm
# `dev` builds the CLI and the bridge minutes sooner. The module is the same either way.
NATIVE_PROFILE ?= release
NATIVE := $(TARGET_DIR)/$(NATIVE_PROFILE:dev=debug)
# With the whole workspace's features, a `dev` build reuses what the Rust tests compiled.
NATIVE_PACKAGES := $(if $(filter dev,$(NATIVE_PROFILE)),--workspace,-p ragweir-cli -p ragweir-bridge)

# Files in make/ add their own typed Python source, and their own prerequisites of `test`.
TYPED_PYTHON := $(wildcard examples/sample-backend/*.py scripts/*.py)
PYTEST_ARGS ?= tests/e2e

.PHONY: build wasm demo replay envoy-configs test lint lint-rust lint-scripts test-rust test-wasm test-e2e clean
.DEFAULT_GOAL := build
.NOTPARALLEL:

wasm:
	@$(SETUP) rust
	cargo rustc --locked -p ragweir --lib --features envoy --crate-type cdylib --profile wasm $(WASM32)

# `install` replaces a binary that is running, where `cp` would fail.
build: wasm
	RAGWEIR_WASM="$(WASM)" cargo build --locked --profile $(NATIVE_PROFILE) $(NATIVE_PACKAGES) --bin ragweir --bin ragweir-bridge
	@mkdir -p dist
	install "$(NATIVE)/ragweir" "$(NATIVE)/ragweir-bridge" dist
	install -m 644 "$(WASM)" dist

demo: build
	@$(SETUP) envoy redis python
	@python scripts/demo.py

replay: build
	@$(SETUP) envoy redis pytest
	python scripts/replay.py "$(or $(QUESTIONS),$(error name a CSV file: make replay QUESTIONS=FILE))"

envoy-configs: build
	scripts/envoy-configs.sh envoy

test: lint test-rust test-wasm test-e2e

lint: lint-scripts lint-rust

lint-scripts:
	@$(SETUP) linters pytest
	shellcheck .ci/run $$(find scripts -name '*.sh')
	ruff check
	ruff format --check
	mypy $(TYPED_PYTHON)

lint-rust:
	@$(SETUP) rust
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	cargo clippy --locked -p ragweir --lib --test portable --features envoy $(WASM32) -- -D warnings

test-rust: wasm
	@$(SETUP) redis
	RAGWEIR_WASM="$(WASM)" cargo test --locked --workspace

test-wasm: wasm
	@$(SETUP) node wasm-bindgen
	node scripts/check-imports.mjs "$(WASM)"
	CARGO_TARGET_WASM32_UNKNOWN_UNKNOWN_RUNNER=wasm-bindgen-test-runner \
		cargo test --locked -p ragweir --test portable $(WASM32)

# A third test keeps two cores busy while another waits.
test-e2e: build
	@$(SETUP) envoy redis pytest
	pytest --numprocesses 3 $(PYTEST_ARGS)

clean:
	rm -rf dist target .tools

include $(wildcard make/*.mk)
