# shellcheck shell=bash
# Pinned, because each new release finds new faults.
pip_install "$ROOT/scripts/setup/linters.txt" || fail "could not install scripts/setup/linters.txt with pip"
link "$TOOLS/venv/bin" mypy ruff shellcheck
