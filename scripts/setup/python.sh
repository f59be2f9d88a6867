# shellcheck shell=bash
# A virtual environment in .tools/venv; `.tools/bin/python` runs in it.
[[ -x $TOOLS/venv/bin/pip && -x $BIN/python ]] && exit

advice="install Python 3.11 or later with its venv module (Debian and Ubuntu: python3-venv)"
python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null || fail "$advice"
quietly python3 -m venv "$TOOLS/venv" || fail "$advice"

# Through a symbolic link, Python would not find its environment.
printf '#!/bin/sh\nexec "%s" "$@"\n' "$TOOLS/venv/bin/python" >"$BIN/python"
chmod +x "$BIN/python"
