# shellcheck shell=bash
# vLLM's router, in an environment of its own. The benchmark of affinity compares with it.
[[ -x $BIN/vllm-router ]] && exit
need python
say "installing vllm-router"
{ quietly python -m venv "$TOOLS/vllm-router" && quietly "$TOOLS/vllm-router/bin/pip" install vllm-router==0.1.17; } ||
    fail "could not install vllm-router with pip"
link "$TOOLS/vllm-router/bin" vllm-router
