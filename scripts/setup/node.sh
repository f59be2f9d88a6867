# shellcheck shell=bash
# Node, which runs the wasm32 tests.
have node && exit
conda_install node nodejs=22 || fail "install Node.js 20 or later (https://nodejs.org)"
link "$TOOLS/node/bin" node
