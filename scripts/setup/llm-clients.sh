# shellcheck shell=bash
# The official clients of OpenAI, Anthropic, OpenTelemetry and Standard Webhooks, which must work unchanged.
pip_install "$ROOT/scripts/setup/llm-clients.txt" || fail "could not install scripts/setup/llm-clients.txt with pip"
