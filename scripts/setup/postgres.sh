# shellcheck shell=bash
# PostgreSQL 14 or later with pgvector.
[[ -x $BIN/postgres && -x $BIN/initdb && -x $BIN/psql ]] && exit

if have pg_config && [[ -f $(pg_config --sharedir)/extension/vector.control ]] &&
    [[ $(pg_config --version) =~ ([0-9]+) ]] && ((BASH_REMATCH[1] >= 14)); then
    link "$(pg_config --bindir)" postgres initdb psql
    exit
fi
conda_install postgres postgresql=18 pgvector=0.8 ||
    fail "install PostgreSQL 14 or later and pgvector, with pg_config on PATH (https://github.com/pgvector/pgvector)"
link "$TOOLS/postgres/bin" postgres initdb psql
