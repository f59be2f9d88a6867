TYPED_PYTHON += scripts/similar_eval

.PHONY: similar-eval

similar-eval: build pgvector-libraries $(if $(findstring --pgvector,$(ARGS)),postgres-tools)
	@$(SETUP) envoy redis pytest
	PYTHONPATH=scripts:examples/pgvector-rag python -m similar_eval \
		"$(or $(QUESTIONS),$(error name a CSV file: make similar-eval QUESTIONS=FILE))" $(ARGS)
