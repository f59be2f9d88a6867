# shellcheck shell=bash
# The Shepherd Model Gateway, in an environment of its own. The benchmark of affinity compares with it.
[[ -x $BIN/smg ]] && exit
need python
say "installing smg"
{ quietly python -m venv "$TOOLS/smg" && quietly "$TOOLS/smg/bin/pip" install smg==1.13.0; } ||
    fail "could not install smg with pip"
link "$TOOLS/smg/bin" smg
