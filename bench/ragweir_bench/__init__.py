"""The benchmarks that docs/benchmarks.md describes."""
