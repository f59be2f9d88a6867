# shellcheck shell=bash
# The official clients of OpenAI and Anthropic, which must work through the gateway unchanged.
pip_install "$ROOT/scripts/setup/llm-clients.txt" || fail "could not install scripts/setup/llm-clients.txt with pip"
