"""Requests whose bodies do not come, or do not end."""

import asyncio
from contextlib import suppress

from rig.bare import Connection, Reply, connect, request
from rig.waiting import eventually

from neighbours.policy import amount
from neighbours.site import PATIENCE
from neighbours.trial import Load, Trial

LATE = 3
"""Seconds. A filter that gives up on a body, and takes a slot without it, has done so by then."""
UPLOAD, SHARE = 500_000, 128 << 20


async def headers_only(trial: Trial) -> None:
    site, count = trial.site, trial.load.connections
    noisy, other = site.tenants.new("noisy"), site.tenants.new("other")
    connections = await connect([site.gateway.listen], count)
    parts = [request("/slots", {"question": n}, noisy).partition(b"\r\n\r\n") for n in range(count)]
    for connection, (head, gap, _) in zip(connections, parts, strict=True):
        connection.send(head + gap)
    async with trial.beside():
        await asyncio.sleep(LATE)
        misses = await site.ask([request("/slots", {"question": n}, other) for n in range(count)], 1)
    late = [await connection.ask(body) for connection, (*_, body) in zip(connections, parts, strict=True)]
    for connection in connections:
        connection.hang_up()
    got, served = (sum(reply.is_ok for reply in replies) for replies in (misses, late))
    trial.note(f"another tenant got a slot for {got} of {count} misses; {served} late bodies were served")
    trial.expect(got == count, "a request without its body holds no slot")
    trial.expect(served == count, "a late body is served")


async def stall(connection: Connection, upload: bytes) -> Reply | None:
    """Ends only if the gateway gives up on it. A reset may overtake the reply."""
    with suppress(OSError, EOFError):
        return await connection.ask(upload[:-1])
    return None


async def stalled_uploads(trial: Trial) -> None:
    site, count = trial.site, trial.load.connections
    noisy, other = site.tenants.new("noisy"), site.tenants.new("other")
    upload, others = (request("/open", {"question": "w" * UPLOAD}, tenant) for tenant in (noisy, other))
    connections = await connect([site.gateway.listen], count)
    stalls = [asyncio.create_task(stall(connection, upload)) for connection in connections]
    most = SHARE // UPLOAD + 1

    async def is_taken_in() -> bool:
        is_shed = sum(not stall.done() for stall in stalls) <= most
        buffered = await site.total(r"^http\.gateway\.downstream_cx_rx_bytes_total$")
        return is_shed or buffered >= count * (len(upload) - 1)

    try:
        await eventually(is_taken_in, PATIENCE, every=0.1)
        async with trial.beside():
            [reply] = await site.ask([others], 1)
        ended = [stall.result() for stall in stalls if stall.done()]
    finally:
        for connection in connections:
            connection.writer.transport.abort()
    held = count - len(ended)
    trial.note(f"{held:,} uploads held ({held * UPLOAD >> 20:,} MiB), {len(ended):,} refused")
    trial.expect(held <= most, "a tenant's stalled bodies stay within its share")
    trial.expect_shed([reply for reply in ended if reply])
    trial.expect(reply.is_ok, "another tenant's upload is served")


LOADS = [
    Load(
        "late-bodies",
        "As many requests as there are `all_tenants` slots send headers and no body",
        headers_only,
        amount("slots", "concurrent"),
    ),
    Load("stalled-uploads", "2,000 uploads of 500 KB stall", stalled_uploads, 2000),
]
