"""Measures `cache.similar` on labelled questions: `make similar-eval QUESTIONS=FILE`."""
