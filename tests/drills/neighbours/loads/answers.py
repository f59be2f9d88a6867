"""Large answers, on their way from Redis and to it."""

import json

from rig.backend import Answer
from rig.bare import request
from rig.waiting import eventually

from neighbours.flood import Flood
from neighbours.loads.exhausted import PAID, exhaust, expect_refused
from neighbours.site import PATIENCE
from neighbours.trial import Load, Trial

LARGE, HUGE = 900_000, 10_000_000
MIB = 1 << 20
UNSTORED_AT_ONCE = 208 * MIB // (HUGE + 1000)
"""How many of these a worker may hold for one tenant. The stand-in gives them faster than they are stored."""
READ = "total_net_output_bytes"
ROUTE = r"^wasmcustom\.ragweir\.route\.open\."


def answer_of(size: int) -> Answer:
    return Answer(json.dumps({"answer": "weir " * (size // 5)}).encode())


def questions(path: str, tenant: str, count: int, headers: dict[str, str] | None = None) -> list[bytes]:
    return [request(path, {"question": number}, tenant, headers) for number in range(count)]


async def refused(trial: Trial) -> None:
    site, connections = trial.site, trial.load.connections
    tenant = site.tenants.new("noisy", answer_of(LARGE))
    await site.stock(questions("/trial", tenant, connections, PAID))
    await exhaust(trial, tenant)
    calls, read = site.tenants.calls[tenant], site.redis_figure(READ)
    async with Flood(site, questions("/trial", tenant, connections), connections, 8) as flood, trial.beside():
        pass
    read = site.redis_figure(READ) - read
    expect_refused(trial, flood.tally, site.tenants.calls[tenant] - calls)
    trial.note(f"{read / MIB:,.1f} MiB read from Redis")
    # Each connection's first request may leave before the worker has heard of a refusal.
    trial.expect(read <= connections * LARGE, "refused requests read no answers from Redis")


async def admitted(trial: Trial) -> None:
    site = trial.site
    tenant = site.tenants.new("noisy", answer_of(LARGE))
    # Together they are more than the local cache holds.
    requests = questions("/open", tenant, 2 * trial.load.connections)
    await site.stock(requests)
    calls, read = site.tenants.calls[tenant], site.redis_figure(READ)
    async with Flood(site, requests, trial.load.connections) as flood, trial.beside():
        pass
    calls, read = site.tenants.calls[tenant] - calls, site.redis_figure(READ) - read
    trial.note(f"{flood.tally}, {calls:,} backend calls")
    trial.note(f"{read / MIB:,.1f} MiB read from Redis")
    trial.expect(calls == 0 < flood.tally.served and read > LARGE, "large answers are served from Redis")


async def huge(trial: Trial) -> None:
    site, connections = trial.site, trial.load.connections
    tenant = site.tenants.new("noisy", answer_of(HUGE))
    requests = questions("/open", tenant, connections if trial.short else 52)

    async def are_judged(count: int = len(requests)) -> bool:
        ends = r"(event\.stored|unstored\..*|outcome\.bypass\..*)$"
        return await site.total(ROUTE + ends) >= count

    async with trial.beside():
        await site.ask(requests, connections)
        await eventually(are_judged, PATIENCE)
        stored = await site.total(ROUTE + r"event\.stored$")
        no_room = await site.total(ROUTE + r"unstored\.reason\.no-room$")
        hits = sum(r.is_fresh_hit and len(r.body) > HUGE for r in await site.ask(requests, connections))
        await eventually(lambda: are_judged(len(requests) + no_room), PATIENCE)
        in_the_end = await site.total(ROUTE + r"event\.stored$")
    trial.note(f"{stored} of {len(requests)} answers stored, {no_room} found no room, {hits} hit afterwards")
    trial.note(f"{in_the_end} stored once each was asked for again")
    # Each connection may hold part of an answer that then finds no room.
    least = min(len(requests), UNSTORED_AT_ONCE - connections)
    trial.expect(least <= stored == len(requests) - no_room, "only a full worker turns answers away")
    trial.expect(hits == stored and in_the_end == len(requests), "they are stored and served")


LOADS = [
    Load("refused-answers", "A tenant that gets only 429s asks for 900 KB answers", refused, 64),
    Load("admitted-answers", "A tenant with no limit gets 900 KB answers from Redis", admitted, 64),
    Load("huge-answers", "Answers of 10 MB, with `max_answer: 16MiB`", huge, 4, {"max_answer": "16MiB"}),
]
