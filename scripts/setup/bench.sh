# shellcheck shell=bash
# The libraries that the benchmarks use, beside those of the end-to-end suite.
need pytest
pip_install "$ROOT/scripts/setup/bench.txt" || fail "could not install scripts/setup/bench.txt with pip"
