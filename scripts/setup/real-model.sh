# shellcheck shell=bash
# The libraries that fetch a model and convert it for llama.cpp.
pip_install "$ROOT/scripts/setup/real-model.txt" || fail "could not install scripts/setup/real-model.txt with pip"
