# shellcheck shell=bash
# LiteLLM's calculator and price list, LangChain and Google's client, apart because they pin many libraries.
[[ -e $TOOLS/bill/ready ]] && exit
need python indexers
say "installing LiteLLM and Google's client"
{ quietly python -m venv "$TOOLS/bill" && quietly "$TOOLS/bill/bin/pip" install litellm==1.106.12 google-genai==3.12.0; } ||
    fail "could not install litellm and google-genai with pip"
touch "$TOOLS/bill/ready"
