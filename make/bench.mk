# Every benchmark has one runner, bench/ragweir_bench.
BENCH ?= speed misses
RUN_BENCH := $(PYTHON) -m ragweir_bench

# What each needs beside Envoy, Redis and the rig's libraries.
UNDER_WRK := rust nginx wrk tensorzero bench
TOOLS_speed := $(UNDER_WRK) bench-chart $(if $(filter 1,$(LITELLM)),litellm)
TOOLS_misses := $(UNDER_WRK) litellm
TOOLS_growth := $(UNDER_WRK)
TOOLS_zipf := $(UNDER_WRK)
TOOLS_hold := $(UNDER_WRK)
TOOLS_items := litellm
TOOLS_affinity := smg
TOOLS_queue := bench-chart $(if $(findstring --llama-cpp,$(ARGS)),real-model llama-cpp)
BENCH_TOOLS = $(sort $(foreach name,$(BENCH),$(TOOLS_$(name))))
FLAGS_speed := --chart $(if $(filter 1,$(LITELLM)),--litellm)

SIMILAR_TOOLS := pgvector-rag $(if $(findstring --pgvector,$(ARGS)),postgres)
SIMILAR = $(RUN_BENCH) similar "$(or $(QUESTIONS),$(error name a CSV file: make $@ QUESTIONS=FILE))" $(ARGS)
# Only the replay's own crate is optimised, so it shares the tests' libraries and builds in seconds.
FAST_REPLAY := $(foreach setting,opt-level=3 overflow-checks=false debug-assertions=false, \
	--config profile.dev.package.ragweir-similar-replay.$(setting))

.PHONY: bench similar-eval similar-replay

##@ Measure

bench: build ## Run a benchmark (BENCH=speed|misses|growth|zipf|hold|items|purge|usage|live|queue|affinity ARGS=...)
	@$(SETUP) envoy redis pytest $(BENCH_TOOLS)
	$(if $(filter wrk,$(BENCH_TOOLS)),cargo rustc --locked -p ragweir-reply-only --crate-type cdylib --profile wasm $(WASM32))
	$(foreach name,$(BENCH),$(RUN_BENCH) $(name) $(FLAGS_$(name)) $(ARGS) &&) true

similar-eval: build ## Count hits and mismatches among similar questions (QUESTIONS=FILE)
	@$(SETUP) envoy redis pytest $(SIMILAR_TOOLS)
	$(SIMILAR)

similar-replay: ## Do the same in seconds, with the bridge's rule and no gateway (QUESTIONS=FILE)
	@$(SETUP) rust pytest $(SIMILAR_TOOLS)
	cargo build --locked --workspace --bin similar-replay $(FAST_REPLAY)
	$(SIMILAR) --offline "$(TARGET_DIR)/debug/similar-replay"
