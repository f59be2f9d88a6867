# shellcheck shell=bash
# Apart from bench.sh, since linting does without it.
pip_install "$ROOT/scripts/setup/bench-chart.txt" || fail "could not install scripts/setup/bench-chart.txt with pip"
