# shellcheck shell=bash
# The libraries of examples/pgvector-rag, whose psycopg the tests of the feeds use too.
requirements=examples/pgvector-rag/requirements.txt
pip_install "$ROOT/$requirements" || fail "could not install $requirements with pip"
