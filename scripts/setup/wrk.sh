# shellcheck shell=bash
# The benchmarks' load generator.
have wrk && exit
conda_install wrk wrk=4.2 || fail "install wrk 4 (Debian and Ubuntu: wrk)"
link "$TOOLS/wrk/bin" wrk
