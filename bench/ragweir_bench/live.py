"""`make bench BENCH=live`: 500 followers of one stream of 10 s, on two gateways with a bridge each."""

import asyncio
import gc
import json
import random
import sys
import time
from dataclasses import dataclass

from rig.backend import Answer, Backend
from rig.bare import Connection, connect, request
from rig.gateway import ANY_PORTS, Up
from rig.processes import allow_open_files, scratch_launcher
from rig.servers import Servers

FOLLOWERS, SECONDS, EVENTS = 500, 10, 200
POLICY = """
tenant: { header: x-tenant-id }
routes:
  - { name: live, match: { path: /live }, api: openai-chat, cache: { ttl: 1m, share: tenant, live: true } }
  - { name: plain, match: { path: /plain }, api: openai-chat, cache: { ttl: 1m, share: tenant } }
"""
LAST_CHUNK = b"\r\n0\r\n\r\n"


def event(text: str, finish_reason: str | None = None) -> bytes:
    choice = {"index": 0, "delta": {"content": text}, "finish_reason": finish_reason}
    return f"data: {json.dumps({'object': 'chat.completion.chunk', 'choices': [choice]})}\n\n".encode()


STREAM = [
    *(event(f"word {number} ") for number in range(EVENTS - 1)),
    event("", "stop") + b"data: [DONE]\n\n",
]


@dataclass(frozen=True)
class Watched:
    first_byte: float
    whole: float
    body: bytes


async def watch(connection: Connection, asked: bytes, after: float) -> Watched:
    await asyncio.sleep(after)
    began = time.monotonic()
    connection.send(asked)
    head, first = await connection.reader.readuntil(b"\r\n\r\n"), await connection.reader.readexactly(1)
    first_byte = time.monotonic() - began
    if b"content-length" in head:
        body = first + await connection.reader.readexactly(sum(map(len, STREAM)) - 1)
    else:
        # No event has a CR, so every other line is a chunk's size.
        body = b"".join((first + await connection.reader.readuntil(LAST_CHUNK)).split(b"\r\n")[1::2])
    connection.hang_up()
    return Watched(first_byte, time.monotonic() - began, body)


async def trial(addresses: list[str], backend: Backend, path: str, over: float) -> tuple[float, float]:
    """Followers come within `over` seconds. Returns the first client's time, and their p99 to a byte."""
    asked, calls = request(path, {"stream": True, "seed": random.random()}), len(backend.calls)
    first, *others = await connect(addresses, 1 + FOLLOWERS)
    followers = (watch(connection, asked, 0.5 + random.uniform(0, over)) for connection in others)
    leader, *watched = await asyncio.gather(watch(first, asked, 0), *followers)
    assert len(backend.calls) == calls + 1, "more than one call"
    assert {each.body for each in (leader, *watched)} == {b"".join(STREAM)}, "not the backend's bytes"
    waits = sorted(1000 * each.first_byte for each in watched)
    p99 = waits[int(0.99 * FOLLOWERS)]
    print(
        f"{path}, followers over {over} s:"
        f" the first client's stream took {leader.whole:.2f} s, and its first byte"
        f" {1000 * leader.first_byte:.1f} ms; theirs {waits[FOLLOWERS // 2]:,.1f} ms, p99 {p99:,.1f} ms",
        flush=True,
    )
    return leader.whole, p99 / 1000


async def main() -> bool:
    async with Backend(Answer(chunks=STREAM, chunk_delay=SECONDS / EVENTS)) as backend:
        with scratch_launcher(foreground=True) as launcher:
            flags = (*ANY_PORTS, "--workers=1", f"--redis={Servers(launcher).start().url}")
            gateways = [
                Up(launcher, launcher.write("policy.yaml", POLICY), backend.address, *flags) for _ in range(2)
            ]
            await asyncio.gather(*(gateway.ready() for gateway in gateways))
            addresses = [gateway.listen for gateway in gateways]
            (plain, _), (live, p99) = [
                await trial(addresses, backend, path, 9) for path in ("/plain", "/live")
            ]
            await trial(addresses, backend, "/live", 0)
    print(f"The p99 is {p99 / live:.2%} of the stream. The first's takes {live / plain:.3f} times as long.")
    return p99 <= live / 100 and live <= 1.05 * plain


if __name__ == "__main__":
    allow_open_files(4 * FOLLOWERS)
    gc.disable()
    sys.exit(0 if asyncio.run(main()) else "a target was missed")
