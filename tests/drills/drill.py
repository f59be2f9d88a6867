"""`make drill`: breaks each part of a fleet in turn, under load, and checks every answer."""

import argparse
import asyncio
import math
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import TypeVar

from fleet.answers import recording_backend
from fleet.faults import IN_A_CLUSTER, UNDER_SENTINEL, Fleet
from fleet.gateways import start_gateways
from fleet.history import Exchange, History, Period
from fleet.load import POLICY, Load, steady_load
from fleet.usage import may_lose, unrecorded
from fleet.verdict import verdict
from rig.processes import crashes, scratch_launcher
from rig.servers import Servers
from rig.topologies import Cluster, Sentinel, Topology

REQUESTS_PER_SECOND = 60
LONGEST_RECOVERY = 30
SHORT = [
    "freeze a bridge",
    "flush scripts",
    "flush all",
    "damage entries",
    "fill maxmemory, noeviction",
    "cut the primary off",
    "freeze another primary",
    "reshard",
]
ROW = "{:<30}{:>8}{:>11}{:>10}{:>8}{:>10}{:>9}{:>9}  {}"

T = TypeVar("T", bound=Topology)


async def recovery(load: Load) -> float:
    """Seconds until the gateways share new answers again; infinite if they do not."""
    started = time.monotonic()
    while not await load.is_shared():
        if time.monotonic() - started > LONGEST_RECOVERY:
            return math.inf
        await asyncio.sleep(0.05)
    return time.monotonic() - started


def describe(name: str, lasted: float, recovered: float, exchanges: list[Exchange], usage: str) -> str:
    """Counts leave out the probes, and `refused` the tenant whose limit is meant to refuse."""
    answered = [e for e in exchanges if e.question.number >= 0 and e.status]
    hits = sum(e.from_cache for e in answered)
    in_outage = sum("detail=outage" in e.cache_status for e in answered)
    refused = sum(e.status == 429 and e.question.tenant != "tight" for e in answered)
    slowest = max((e.ended - e.started for e in answered), default=0)
    counts = len(answered), hits, in_outage, refused
    return ROW.format(name, f"{lasted:.1f} s", f"{recovered:.1f} s", *counts, f"{slowest:.1f} s", usage)


async def run(
    title: str,
    start_redis: Callable[[Servers], T],
    faults: Mapping[str, Callable[[Fleet[T]], Iterator[None]]],
    logs: Path | None,
) -> bool:
    """Whether every promise was kept. Faults run in a thread, so that the load goes on."""
    history, miscounted = History(), []
    with scratch_launcher(logs) as launcher:
        async with recording_backend(history) as backend:
            redis = start_redis(Servers(launcher))
            fleet = Fleet(redis, start_gateways(launcher, 2, POLICY, redis.url, backend.address), history)
            print(
                ROW.format(
                    title,
                    "lasted",
                    "recovery",
                    "answered",
                    "cached",
                    "bypassed",
                    "refused",
                    "slowest",
                    "tokens unrecorded",
                )
            )
            async with steady_load(history, fleet.gateways, REQUESTS_PER_SECOND) as load:
                for name, fault in faults.items():
                    await recovery(load)
                    primaries = await asyncio.to_thread(redis.primaries)
                    struck, steps = time.monotonic(), fault(fleet)
                    history.faults.append(Period(struck))
                    await asyncio.to_thread(next, steps)
                    lasted = time.monotonic() - struck
                    recovered = await recovery(load)
                    await asyncio.to_thread(list, steps)
                    await asyncio.to_thread(redis.settle)
                    history.faults[-1].end = time.monotonic()
                    since = [exchange for exchange in history.exchanges if exchange.started >= struck]
                    model = history.model
                    lacking = await unrecorded(history, fleet.gateways[1].admin, name)
                    # Sentinels may fail over when a frozen pair comes back, though the fault asks for none.
                    failed_over = primaries != await asyncio.to_thread(redis.primaries)
                    if lacking < 0 or (lacking and not may_lose(name) and not failed_over):
                        miscounted.append(name)
                    usage = f"{lacking} of {history.tokens[model]}" + ", failover" * failed_over
                    print(describe(name, lasted, recovered, since, usage), flush=True)
                    if recovered == math.inf:
                        break
        if miscounted:
            print(f"Usage is wrong after: {', '.join(miscounted)}")
        return verdict(history, crashes(launcher.started)) and recovered < math.inf and not miscounted


async def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--short", action="store_true", help="only a few faults")
    names = list(UNDER_SENTINEL | IN_A_CLUSTER)
    parser.add_argument("--only", action="append", choices=names, metavar="FAULT", help="repeatable")
    parser.add_argument("--logs", type=Path, metavar="FOLDER", help="keep each part's log here")
    arguments = parser.parse_args()
    chosen = arguments.only or (SHORT if arguments.short else names)

    kept = []
    if under_sentinel := {name: fault for name, fault in UNDER_SENTINEL.items() if name in chosen}:
        kept.append(
            await run("Under Sentinel", partial(Sentinel, relayed=True), under_sentinel, arguments.logs)
        )
    if in_a_cluster := {name: fault for name, fault in IN_A_CLUSTER.items() if name in chosen}:
        kept.append(await run("In a Cluster", Cluster, in_a_cluster, arguments.logs))
    return all(kept)


if __name__ == "__main__":
    sys.exit(0 if asyncio.run(main()) else "a promise was broken")
