.PHONY: crowd

crowd: build
	@$(SETUP) envoy redis pytest
	python scripts/crowd.py
