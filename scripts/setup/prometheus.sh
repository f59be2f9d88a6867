# shellcheck shell=bash
# Prometheus, against which the alert rules and the dashboard are tested.
have prometheus && exit
conda_install prometheus prometheus=2.34 ||
    fail "install Prometheus 2.34 or later (Debian, Ubuntu and Homebrew: prometheus)"
link "$TOOLS/prometheus/bin" prometheus
