# The checks that have a runner of their own.
SCHEDULES ?= 10000
FUZZ_SECONDS ?= 600
FUZZ_TARGETS ?= json answer request facts
DRILL ?= drill
PROGRAMS ?= llama_cpp ollama lightrag
# Kept between runs of test-install, since a build from cold takes minutes.
INSTALL_TARGET_DIR ?= $(TARGET_DIR)/install

HOST_TRIPLE = $(shell rustc --print host-tuple)
COVERAGE := -Cpasses=sancov-module -Cdebug-assertions $(addprefix -Cllvm-args=-sanitizer-coverage-,level=4 inline-8bit-counters pc-table trace-compares)
SERVERS := redis-7/bin/redis-server redis-8/bin/redis-server valkey/bin/valkey-server
KUBERNETES_TESTS := tests/e2e/kubernetes
# What each of the real programs needs beside a model.
TOOLS_llama_cpp := llm-clients
TOOLS_ollama := llm-clients ollama
TOOLS_lightrag := llm-clients lightrag tiktoken
TOOLS_reindex := indexers
TOOLS_prompt_caches := llm-clients

.PHONY: test-drill test-conformance schedules fuzz drill neighbours conformance real-programs lightrag
.PHONY: test-bill test-browser test-install test-envoy-1.36 test-kubernetes test-crds

##@ Check

test-drill: test-build ## Run a short form of the drill
	@$(SETUP) envoy redis pytest
	$(ON_TEST_BUILD) $(PYTHON) -m drill --short

test-conformance: wasm ## Run the store's suite under Sentinel and Cluster
	@$(SETUP) redis pytest
	RAGWEIR_WASM="$(WASM)" $(PYTHON) -m conformance --short redis-server

##@ Longer checks

schedules: ## Run the simulation on random schedules (SCHEDULES=10000)
	@$(SETUP) rust redis
	SCHEDULES=$(SCHEDULES) cargo test --locked --release -p ragweir-scenarios --test scenarios -- --nocapture

# Naming the target keeps the coverage flags away from build scripts.
fuzz: ## Fuzz each parser (FUZZ_SECONDS=600)
	@$(SETUP) rust
	RUSTFLAGS="$(COVERAGE)" cargo build --locked --release -p ragweir-fuzz --features libfuzzer --target $(HOST_TRIPLE)
	for target in $(FUZZ_TARGETS); do \
		corpus="$(TARGET_DIR)/fuzz/$$target"; mkdir -p "$$corpus"; \
		FUZZ_TARGET=$$target "$(TARGET_DIR)/$(HOST_TRIPLE)/release/ragweir-fuzz" "$$corpus" -dict=fuzz/words.dict \
			-max_total_time=$(FUZZ_SECONDS) -max_len=2048 -timeout=20 -artifact_prefix="$$corpus-" || exit; \
	done

drill: build ## Check the promises under load and faults (DRILL=drill|crowd|soak|replay ARGS=...)
	@$(SETUP) envoy redis pytest
	$(PYTHON) -m $(DRILL) $(ARGS)

neighbours: build ## Watch a quiet tenant beside each load of a noisy one (ARGS=...)
	@$(SETUP) envoy redis pytest wrk
	$(PYTHON) -m neighbours $(ARGS)

conformance: wasm ## Run the store's suite on every supported server and topology
	@$(SETUP) redis-servers pytest
	RAGWEIR_WASM="$(WASM)" $(PYTHON) -m conformance $(SERVERS:%="$(CURDIR)/.tools/servers/%")

real-programs: build ## Run real servers and clients with the gateway (PROGRAMS=llama_cpp|ollama|lightrag|estimator|reindex|prompt_caches)
	@$(SETUP) envoy redis pytest real-model llama-cpp $(sort $(foreach program,$(PROGRAMS),$(TOOLS_$(program))))
	$(PYTHON) -m real_programs $(PROGRAMS)

lightrag: ## Run LightRAG behind the gateway
	@$(MAKE) real-programs PROGRAMS=lightrag

test-browser: test-build ## Use the status page in Chromium, by keyboard and on a phone's screen
	@$(SETUP) envoy redis pytest browser
	$(ON_TEST_BUILD) pytest tests/e2e/accounts/page_in_a_browser.py

test-bill: test-build ## Compare charges with LiteLLM's calculator, and try LangChain's and Google's clients
	@$(SETUP) envoy redis pytest bill-programs
	$(ON_TEST_BUILD) pytest -s tests/e2e/accounts/bill_with_real_programs.py

test-install: build ## Install with `cargo install`, then get a hit outside the checkout
	@$(SETUP) envoy redis pytest
	INSTALL_TARGET_DIR="$(INSTALL_TARGET_DIR)" pytest tests/e2e/operations/cargo_install.py

test-envoy-1.36: ## Run test-e2e on the oldest supported Envoy
	@$(SETUP) envoy-1.36
	$(MAKE) test-e2e ENVOY_DIR="$(CURDIR)/.tools/envoy-1.36/envoy/_bin"

ifdef ENVOY_DIR
export PATH := $(ENVOY_DIR):$(PATH)
endif

test-kubernetes: test-build ## Install the chart on a real API server, and push and pull the module's image
	@$(SETUP) helm pytest kubernetes registry-clients
	$(ON_TEST_BUILD) pytest $(KUBERNETES_TESTS)/chart_on_a_server.py $(KUBERNETES_TESTS)/image_in_a_registry.py

test-crds: test-build ## Give a real API server the manifests for Istio and Envoy Gateway (CRDS=FOLDER)
	@$(SETUP) pytest kubernetes
	CRDS="$(or $(CRDS),$(error name a folder that holds both projects' CRDs: make test-crds CRDS=FOLDER))" \
		$(ON_TEST_BUILD) pytest $(KUBERNETES_TESTS)/manifests_on_a_server.py
