# Longer runs of what `make test` does briefly.
SCHEDULES ?= 10000
FUZZ_SECONDS ?= 600
FUZZ_TARGETS ?= json answer request facts

HOST_TRIPLE = $(shell rustc --print host-tuple)
COVERAGE := -Cpasses=sancov-module -Cdebug-assertions $(addprefix -Cllvm-args=-sanitizer-coverage-,level=4 inline-8bit-counters pc-table trace-compares)

.PHONY: schedules fuzz

##@ Longer checks

schedules: ## Run the simulation on random schedules (SCHEDULES=10000)
	@$(SETUP) rust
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
