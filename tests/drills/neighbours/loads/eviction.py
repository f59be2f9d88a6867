"""A full Redis that evicts the shortest-lived keys first, which buckets and slots are."""

import asyncio
import itertools
import time

from rig.backend import Answer, Call
from rig.bare import request

from neighbours.flood import SERIAL, Flood
from neighbours.loads.answers import answer_of
from neighbours.loads.paced import press_the_limit
from neighbours.policy import amount
from neighbours.trial import Load, Trial

SLOTS = amount("pair", "concurrent")
CALL_SECONDS = 0.3


async def press_the_slots(trial: Trial) -> None:
    site, starts = trial.site, list[float]()

    def slowly(_: Call) -> Answer:
        starts.append(time.monotonic())
        return Answer(delay=CALL_SECONDS)

    sent, end = request("/pair", {}, site.tenants.new("noisy", slowly)), time.monotonic() + trial.seconds
    asked = []
    while time.monotonic() < end:
        asked.append(asyncio.create_task(site.ask([sent], 1)))
        await asyncio.sleep(CALL_SECONDS / 10)
    await asyncio.gather(*asked)
    peak = max((sum(at - CALL_SECONDS < other <= at for other in starts) for at in starts), default=0)
    trial.note(f"`concurrent: {SLOTS}` peaked at {peak}")
    trial.expect(peak == SLOTS, "a `concurrent` limit holds")


async def full_redis(trial: Trial) -> None:
    site = trial.site
    tenant, before = site.tenants.new("noisy", answer_of(8000)), site.redis_figure("evicted_keys")
    # They live about as long as the noisy tenant's answers, and shorter than the quiet one's.
    for number in itertools.takewhile(lambda _: site.redis_figure("evicted_keys") == before, range(10_000)):
        site.redis.ask("SET", f"ballast:{number}", bytes(8000), "EX", 400)
    before = site.redis_figure("evicted_keys")
    misses = [request("/open", {"question": SERIAL}, tenant)]
    async with Flood(site, misses, trial.load.connections), trial.beside():
        await asyncio.gather(press_the_limit(trial, trial.seconds), press_the_slots(trial))
    evicted = site.redis_figure("evicted_keys") - before
    trial.note(f"Redis evicted {evicted:,} keys")
    trial.expect(evicted > 0, "Redis is full")


LOADS = [
    Load(
        "eviction",
        "Redis is full, under `maxmemory-policy volatile-ttl`",
        full_redis,
        16,
        redis={"maxmemory": "24mb", "maxmemory-policy": "volatile-ttl"},
    )
]
