# shellcheck shell=bash
# The benchmarks' backend, and the cache that they compare with.
have nginx && exit
conda_install nginx nginx=1.30 || fail "install nginx on PATH (Debian and Ubuntu: nginx-light, in /usr/sbin)"
link "$TOOLS/nginx/sbin" nginx
