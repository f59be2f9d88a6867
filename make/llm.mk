.PHONY: real-model llm-clients real-model-libraries

real-model: build llm-clients real-model-libraries
	@$(SETUP) envoy redis llama-cpp
	python scripts/real_model.py

test-e2e: llm-clients
lint-scripts: llm-clients real-model-libraries

llm-clients:
	@$(SETUP) llm-clients

real-model-libraries:
	@$(SETUP) real-model
