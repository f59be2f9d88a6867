"""A quiet tenant beside loads from a noisy one. `make neighbours` and the end-to-end tests share it."""
