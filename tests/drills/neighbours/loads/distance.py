"""A Redis that is far away, on routes whose limits take several round trips."""

import asyncio
from contextlib import suppress

from rig.bare import request
from rig.waiting import eventually

from neighbours.loads.paced import press_the_limit
from neighbours.site import PATIENCE, Site
from neighbours.trial import Load, Trial

SLOW = 0.1
"""From this round trip on, the bridge must say that Redis is slow."""
ROUTE = r"^wasmcustom\.ragweir\.route\.pooled\."


async def misses(trial: Trial) -> None:
    site, connections = trial.site, trial.load.connections
    tenant, count = site.tenants.new("noisy"), connections * (1 if trial.short else 4)
    replies = await site.ask([request("/pooled", {"question": n}, tenant) for n in range(count)], connections)
    missed = sum(reply.is_ok and "fwd=uri-miss" in reply.cache_status for reply in replies)

    async def are_judged() -> bool:
        return await site.total(ROUTE + r"(event\.stored|unstored\..*)$") >= missed

    await eventually(are_judged, PATIENCE, every=0.1)
    stored = await site.total(ROUTE + r"event\.stored$")
    trial.note(
        f"of {count} new questions, {count - missed} bypassed the cache or failed, and {stored} were stored"
    )
    trial.expect(missed == stored == count, "every miss is stored")


async def is_called_slow(site: Site) -> bool:
    gauge = (await site.bridge_metrics()).get("ragweir_bridge_redis_slow")
    return gauge == 1 and "Redis is slow" in site.gateway.process.log


async def far_redis(trial: Trial) -> None:
    async with trial.beside():
        await asyncio.gather(misses(trial), press_the_limit(trial, trial.seconds))
    if trial.load.round_trip >= SLOW:
        # The bridge says so only after several slow round trips.
        with suppress(AssertionError):
            await eventually(lambda: is_called_slow(trial.site), 30 * trial.load.round_trip, every=0.1)
        trial.expect(await is_called_slow(trial.site), "a gauge and a log line say that Redis is slow")
    trial.note(f"the gauge and the log say that Redis is slow: {await is_called_slow(trial.site)}")


LOADS = [
    Load(
        f"redis-{ms}ms",
        f"Redis is {ms} ms away, with `all_tenants` limits",
        far_redis,
        40,
        round_trip=ms / 1000,
    )
    for ms in (60, 100, 200)
]
