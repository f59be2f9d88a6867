TYPED_PYTHON += examples/pgvector-rag/pgvector_rag

.PHONY: pgvector-rag bench-purge postgres-tools pgvector-libraries

pgvector-rag: build postgres-tools
	@$(SETUP) envoy redis
	@python scripts/pgvector_demo.py

bench-purge: build
	@$(SETUP) envoy redis pytest
	python scripts/purge_bench.py

test-e2e: postgres-tools
lint-scripts: pgvector-libraries

postgres-tools: pgvector-libraries
	@$(SETUP) postgres

pgvector-libraries:
	@$(SETUP) pgvector-rag
