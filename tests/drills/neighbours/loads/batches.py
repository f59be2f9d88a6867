"""Bodies and replies of many megabytes: batches of 2,048 vectors of 3,072 numbers, and long chats."""

import asyncio
import itertools
import json
import signal
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from rig.backend import Answer, Call
from rig.bare import CONTENT_LENGTH, Reply, connect, request
from rig.waiting import eventually

from neighbours.site import PATIENCE, Site
from neighbours.trial import Load, Run, Trial

INPUTS, SLOW_BYTES_A_SECOND = 2048, 1_000_000
VECTOR = json.dumps([-0.0123456789] * 3072, separators=(",", ":")).encode()
ITEMS = {"ttl": "10m", "share": "tenant", "per_item": True}
POLICY = {
    "routes": [{"name": "embed", "match": {"path": "/embed"}, "api": "openai-embeddings", "cache": ITEMS}]
}
BY_URL = ["--backend=http://{}"]
SERIALS = itertools.count()


def embed(call: Call) -> Answer:
    count = len(call.json["input"])
    data = b",".join(b'{"index":%d,"embedding":%b}' % (index, VECTOR) for index in range(count))
    return Answer(b'{"data":[%b],"model":"m","usage":{"prompt_tokens":9,"total_tokens":9}}' % data)


def batch(tenant: str, words: int = 1, repeats: int = 0) -> bytes:
    """With 1,500 words to an input, it has 14.7 MiB."""
    inputs = [f"{next(SERIALS)} {'weir ' * words}" for _ in range(INPUTS - repeats)]
    return request("/embed", {"model": "m", "input": inputs + inputs[:repeats]}, tenant)


async def ask_once(site: Site, asked: bytes, bytes_a_second: float = float("inf")) -> Reply | None:
    """On a connection of its own. It has only the start of the body, and is `None` if that broke."""
    [connection] = await connect([site.gateway.listen], 1)
    try:
        with suppress(OSError, EOFError):
            connection.send(asked)
            head, start = await connection.reader.readuntil(b"\r\n\r\n"), b""
            left = int(length[1]) if (length := CONTENT_LENGTH.search(head)) else 0
            while left:
                piece = await connection.reader.readexactly(min(left, 1 << 18))
                start, left = start or piece[:500], left - len(piece)
                await asyncio.sleep(len(piece) / bytes_a_second)
            return Reply(head, start)
        return None
    finally:
        connection.writer.transport.abort()


def tally(replies: Sequence[Reply | None]) -> dict[int, int]:
    return dict(Counter(reply.status if reply else 0 for reply in replies))


async def neighbours_call(trial: Trial, seconds: float) -> None:
    other = trial.site.tenants.new("other", Answer(delay=seconds))
    reply = await ask_once(trial.site, request("/open", {"question": "w" * 400_000}, other))
    trial.expect(bool(reply and reply.is_ok), f"another tenant's call of {seconds} s is served")


async def slow_readers(trial: Trial) -> None:
    site = trial.site
    asked = batch(site.tenants.new("noisy", embed))

    async def is_cached() -> bool:
        reply = await ask_once(site, asked)
        return bool(reply and reply.is_fresh_hit)

    await eventually(is_cached, PATIENCE, every=1)
    quick = [await ask_once(site, asked) for _ in range(6)]
    trial.expect(tally(quick) == {200: 6}, f"a client that reads at once is always served ({tally(quick)})")
    readers = []
    async with trial.beside():
        call = asyncio.create_task(neighbours_call(trial, 18))
        while not call.done():
            readers.append(asyncio.create_task(ask_once(site, asked, SLOW_BYTES_A_SECOND)))
            await asyncio.sleep(1)
    ended = [reader.result() for reader in readers if reader.done()]
    trial.note(f"{len(readers) - len(ended)} replies were being read, and {len(ended)} refused")
    trial.expect_shed([reply for reply in ended if reply])
    for reader in readers:
        reader.cancel()


async def stay_open(trial: Trial, make: str) -> None:
    """The backend answers none of them until the neighbours have been served."""
    site, gate = trial.site, asyncio.Event()
    noisy = site.tenants.new("noisy", Answer(gate=gate, status=400))
    chat = request("/pooled", {"question": "w" * 500_000}, noisy, {"cache-control": "no-store"})
    asked, calls = batch(noisy, 1500) if make == "batches" else chat, []
    async with trial.beside():
        for _ in range(trial.load.connections):
            calls.append(asyncio.create_task(ask_once(site, asked)))
            await asyncio.sleep(len(asked) / 100e6)
        await eventually(
            lambda: site.tenants.calls[noisy] + sum(call.done() for call in calls) >= len(calls), PATIENCE
        )
        await neighbours_call(trial, 1)
    held = sum(not call.done() for call in calls)
    trial.note(f"{held:,} calls stayed open ({held * len(asked) >> 20} MiB)")
    trial.expect(0 < held * len(asked) <= 128 << 20, "a tenant's open bodies stay within its share")
    trial.expect_shed([reply for call in calls if call.done() and (reply := call.result())])
    gate.set()
    await asyncio.gather(*calls)


async def open_in_an_outage(trial: Trial) -> None:
    site, gate = trial.site, asyncio.Event()
    async with trial.beside():
        noisy = site.tenants.new("noisy", Answer(gate=gate, status=400))
    asked, calls = batch(noisy, 1500), []
    site.redis.process.freeze()
    try:
        for _ in range(trial.load.connections):
            calls.append(asyncio.create_task(ask_once(site, asked)))
            await asyncio.sleep(0.2)
        await neighbours_call(trial, 1)
    finally:
        site.redis.process.thaw()
        gate.set()
    trial.note(f"statuses: {tally(await asyncio.gather(*calls))}")


async def paid_for(trial: Trial, tenants: int, repeats: int) -> None:
    site = trial.site
    names = [site.tenants.new("noisy", embed) for _ in range(tenants)]
    requests = [
        batch(name, repeats=repeats) for name in names for _ in range(trial.load.connections // tenants)
    ]
    async with trial.beside():
        replies = [await asyncio.gather(*(ask_once(site, asked) for asked in requests)) for _ in range(2)]
    first, calls = tally(replies[0]), sum(site.tenants.calls[name] for name in names)
    missed = sum(bool(reply and reply.is_ok and not reply.is_fresh_hit) for reply in replies[0] + replies[1])
    trial.note(f"statuses: {first}, and again: {tally(replies[1])}; {calls} backend calls")
    trial.expect(0 < missed == calls, "each batch that the backend is paid for is served")


async def reloads(trial: Trial) -> None:
    site, gate = trial.site, asyncio.Event()
    filler = site.tenants.new("noisy", Answer(json.dumps({"answer": "weir " * 40_000}).encode()))
    holder, calls = site.tenants.new("noisy", Answer(gate=gate)), []
    answers = [request("/open", {"question": number}, filler) for number in range(160)]
    await site.stock(answers)
    async with trial.beside():
        for number in range(1, trial.load.connections + 1):
            await site.ask(answers)
            calls.append(asyncio.create_task(ask_once(site, request("/open", {"question": number}, holder))))
            await eventually(lambda: site.tenants.calls[holder] == len(calls))
            site.gateway.process.popen.send_signal(signal.SIGHUP)
            await eventually(lambda: site.gateway.process.log.count(" reloaded ") == len(calls), PATIENCE)
    gate.set()
    trial.expect(tally(await asyncio.gather(*calls)) == {200: len(calls)}, "each open call ends well")


def heavy(name: str, title: str, run: Run, connections: int, **fields: Any) -> Load:
    return Load(name, title, run, connections, POLICY, **fields)


LOADS = [
    heavy("slow-readers", "A cached batch is fetched each second, and read at 1 MB/s", slow_readers, 16),
    heavy(
        "open-batches",
        "62 batches of 14.7 MiB stay open at a URL",
        partial(stay_open, make="batches"),
        62,
        flags=BY_URL,
    ),
    Load(
        "open-chats",
        "1,670 chats of 500 KB stay open at a URL",
        partial(stay_open, make="chats"),
        1670,
        flags=BY_URL,
    ),
    heavy(
        "batches-in-outage",
        "68 batches of 14.7 MiB stay open while Redis is away",
        open_in_an_outage,
        68,
        has_outage=True,
    ),
    heavy(
        "repeated-inputs",
        "Eight parallel batches each repeat an input",
        partial(paid_for, tenants=1, repeats=1),
        8,
    ),
    heavy("many-batches", "Ten tenants send four batches each", partial(paid_for, tenants=10, repeats=0), 40),
    heavy("reloads", "32 reloads, each with a full local cache and a call open", reloads, 32),
]
