# shellcheck shell=bash
# Redis 8 where it can be had, otherwise an installed 7.
at_least() { have redis-server && [[ $(redis-server --version) =~ v=([0-9]+) ]] && ((BASH_REMATCH[1] >= $1)); }

at_least 8 && exit
if conda_install redis redis-server=8.8; then
    link "$TOOLS/redis/bin" redis-server redis-cli redis-sentinel
    exit
fi
at_least 7 || fail "install Redis 7 or later (Debian and Ubuntu: redis-server; Homebrew: redis)"
