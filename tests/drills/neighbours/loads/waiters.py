"""More requests waiting for one slow call than a tenant may have."""

import asyncio

from rig.backend import Answer
from rig.bare import connect, request
from rig.waiting import eventually

from neighbours.site import PATIENCE
from neighbours.trial import Load, Trial

SHARE, BEYOND = 10_000, 100


async def waiters(trial: Trial) -> None:
    site, gate = trial.site, asyncio.Event()
    tenant = site.tenants.new("noisy", Answer(gate=gate))
    question = request("/open", {"question": "slow"}, tenant)
    connections = await connect([site.gateway.listen], trial.load.connections)
    try:
        replies = [asyncio.create_task(connection.ask(question)) for connection in connections]

        def is_full() -> bool:
            """The first call makes one more that is not waiting."""
            return sum(reply.done() for reply in replies) + site.tenants.calls[tenant] >= BEYOND

        await eventually(is_full, PATIENCE, every=0.1)
        async with trial.beside():
            pass
        shed = [reply.result() for reply in replies if reply.done()]
        gate.set()
        served = sum(reply.is_ok for reply in await asyncio.wait_for(asyncio.gather(*replies), PATIENCE))
    finally:
        gate.set()
        for connection in connections:
            connection.hang_up()
    calls = site.tenants.calls[tenant]
    trial.note(f"{served:,} served, {len(shed):,} refused, {calls:,} backend calls")
    trial.expect(calls == 1 and served >= SHARE, "a tenant's share of waiters is served by one call")
    trial.expect_shed(shed)


LOADS = [Load("waiters", "One tenant has 10,000 waiters, and sends more", waiters, SHARE + BEYOND)]
