# shellcheck shell=bash
# LiteLLM's proxy, in an environment of its own because it pins many libraries.
[[ -x $BIN/litellm ]] && exit
need python
say "installing LiteLLM's proxy"
{ quietly python -m venv "$TOOLS/litellm" && quietly "$TOOLS/litellm/bin/pip" install "litellm[proxy]==1.106.12"; } ||
    fail "could not install litellm[proxy] with pip"
link "$TOOLS/litellm/bin" litellm
