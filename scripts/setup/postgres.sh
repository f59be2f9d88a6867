# shellcheck shell=bash
# PostgreSQL 14 or later with pgvector.
[[ -x $BIN/postgres && -x $BIN/initdb && -x $BIN/psql ]] && exit

if have pg_config && [[ -f $(pg_config --sharedir)/extension/vector.control ]] &&
    [[ $(pg_config --version) =~ ([0-9]+) ]] && ((BASH_REMATCH[1] >= 14)); then
    link "$(pg_config --bindir)" postgres initdb psql
    exit
fi

# Root has to run PostgreSQL as `nobody`, who cannot enter a checkout in, say, root's home.
if ((EUID == 0)) && ! su --shell /bin/sh --command "test -x $(printf %q "$TOOLS")" nobody 2>/dev/null; then
    TOOLS=$(mktemp -d /var/tmp/ragweir-tools.XXXXXX)
    chmod 755 "$TOOLS"
    say "only root can enter this checkout, so PostgreSQL goes into $TOOLS"
fi
conda_install postgres postgresql=18 pgvector=0.8 ||
    fail "install PostgreSQL 14 or later and pgvector, with pg_config on PATH (https://github.com/pgvector/pgvector)"
link "$TOOLS/postgres/bin" postgres initdb psql
