"""Prints what a load showed."""

import re

from neighbours.trial import Trial

TARGET = 10
"""Times the quiet tenant's median beside small requests on as many connections."""
LINES_SHOWN = 4
START = re.compile(r"^ready |INFO connected to Redis")
PREAMBLE = re.compile(r"^(\[.*\] wasm log: |\S+Z +)")


def show(trial: Trial, yardstick: float, memory_mib: tuple[float, float]) -> bool:
    """Returns whether the target was met."""
    quiet = trial.quiet
    median, ratio = quiet.percentile(50), quiet.percentile(50) / yardstick
    log = trial.site.gateway.process.log.splitlines()
    log = [PREAMBLE.sub("", line) for line in log if not START.search(line)]
    lines = [
        f"quiet: median {median * 1000:,.1f} ms, p99 {quiet.percentile(99) * 1000:,.1f} ms;"
        f" {ratio:,.1f} times its {yardstick * 1000:,.1f} ms beside small requests"
        f" on {trial.load.connections:,} connections" + (f", OVER THE TARGET OF {TARGET}" * (ratio > TARGET)),
        f"quiet: {quiet.hits()} hits of {len(quiet.samples)} ({quiet.hits('local')} local,"
        f" {quiet.hits('redis')} from Redis), {quiet.calls} backend calls",
        *(f"load: {figure}" for figure in trial.figures),
        f"Envoy: {memory_mib[0]:,.0f} MiB before, {memory_mib[1]:,.0f} MiB at its peak;"
        f" heap at most {trial.heap_peak or '-'}% of its cap;"
        f" outage gauge at most {trial.outage_peak}; {len(log)} log lines",
        *(f"log: {line[:240]}" for line in log[:LINES_SHOWN]),
        *(f"NOT TRUE: {promise}" for promise in trial.broken),
    ]
    print(*(f"  {line}" for line in lines), sep="\n", flush=True)
    return ratio <= TARGET
