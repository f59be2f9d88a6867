# shellcheck shell=bash
# llama.cpp's OpenAI-compatible server.
have llama-server && exit
conda_install llama-cpp 'llama.cpp=9222=cpu*' ||
    fail "install llama.cpp, with llama-server on PATH (https://github.com/ggml-org/llama.cpp)"
link "$TOOLS/llama-cpp/bin" llama-server
