# shellcheck shell=bash
# pytest and the libraries that the end-to-end suite uses.
pip_install "$ROOT/scripts/setup/pytest.txt" || fail "could not install scripts/setup/pytest.txt with pip"
link "$TOOLS/venv/bin" pytest
