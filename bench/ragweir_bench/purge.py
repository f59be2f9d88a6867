"""A purge's cost in a small cache and a large one, and its cost to other tenants."""

import argparse
import asyncio
import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass

import redis
from demo import expect, post
from rig import ROOT
from rig.backend import Answer, Backend, Call
from rig.bare import Connection, connect, request
from rig.gateway import ANY_PORTS, Up
from rig.processes import Launcher, scratch_launcher
from rig.servers import Servers

POLICY = ROOT / "bench/ragweir_bench/purge.policy.yaml"
SMALL, DOCUMENTS, BULK_DOCUMENTS, ROUNDS, CONNECTIONS = 1_000, 1_000, 100_000, 21, 64


def cite_one_document(call: Call) -> bytes:
    """Question N cites document N modulo DOCUMENTS."""
    return b'{"sources":[{"id":%d}]}' % (call.json["n"] % DOCUMENTS)


@dataclass(frozen=True)
class Cache:
    listen: str
    admin: str
    redis: redis.Redis

    async def hits(self, tenant: str, questions: Sequence[int]) -> int:
        """Asks each question once."""

        async def ask(connection: Connection, share: Sequence[int]) -> int:
            hits = 0
            for number in share:
                async with asyncio.timeout(30):
                    reply = await connection.ask(request("/v1/ask", {"kb": "kb", "n": number}, tenant))
                expect(reply.is_ok, f"an answer, not {reply.head!r}")
                hits += reply.is_fresh_hit
            connection.hang_up()
            return hits

        connections = await connect([self.listen], CONNECTIONS)
        asking = (ask(each, questions[start::CONNECTIONS]) for start, each in enumerate(connections))
        return sum(await asyncio.gather(*asking))

    async def purge(self, purge: dict[str, object]) -> float:
        reply = await asyncio.to_thread(post, self.admin, "/v1/purge", None, purge)
        expect(reply.status == 200, f"the purge to succeed, not {reply.content}")
        return reply.seconds


def start_cache(launcher: Launcher, backend: str) -> Cache:
    server = Servers(launcher).start("maxmemory 0")
    server.wait()
    up = Up(launcher, POLICY, backend, *ANY_PORTS, "--workers=1", f"--redis={server.url}")
    up.wait()
    return Cache(up.listen, up.admin, server.client)


async def time_purges(small: Cache, large: Cache, entries: int) -> None:
    for filled, size in [(small, SMALL), (large, entries)]:
        await filled.hits("acme", range(size))
        sample = range(0, size, size // SMALL)
        expect(await filled.hits("acme", sample) == len(sample), "every sampled answer to be cached")
        print(
            f"{size:,} answers cached through Envoy; Redis holds {filled.redis.dbsize():,} keys", flush=True
        )

    print(f"\nMedian of {ROUNDS} purges, sent to the two caches in turn")
    scopes: dict[str, dict[str, object]] = {
        "document": {"documents": [7]},
        "namespace": {"namespace": "kb"},
        "tenant": {},
    }
    for name, scope in scopes.items():
        rounds = [
            [await each.purge({"tenant": "acme", **scope}) for each in (small, large)] for _ in range(ROUNDS)
        ]
        few, many = (statistics.median(times) * 1000 for times in zip(*rounds, strict=True))
        print(f"  {name:10} {few:.1f} ms with {SMALL:,}, {many:.1f} ms with {entries:,}: {many / few:.3f}x")
    expect(await large.hits("acme", sample) == 0, "no purged answer to be served")


async def count_neighbours_hits(shared: Cache) -> None:
    async def purge_in_bulk() -> None:
        for start in range(0, BULK_DOCUMENTS, 10_000):
            documents = [{"id": number, "version": 2} for number in range(start, start + 10_000)]
            await shared.purge({"tenant": "acme", "documents": documents})

    questions = range(SMALL)
    await shared.hits("globex", questions)
    await shared.hits("acme", questions)
    purging, rounds = asyncio.create_task(purge_in_bulk()), []
    while not purging.done():
        rounds.append(await shared.hits("globex", questions))
    await purging
    rounds.append(await shared.hits("globex", questions))
    expect(await shared.hits("acme", questions) == 0, "the purging tenant's answers to be void")
    print(
        f"\nWhile one tenant purged {BULK_DOCUMENTS:,} documents, another, whose answers cite the same ids,"
    )
    print(f"  hit on {sum(rounds):,} of {len(rounds) * len(questions):,} requests, during and just after")


async def main(entries: int) -> None:
    async with Backend(Answer(cite_one_document), keeps_calls=False) as backend:
        with scratch_launcher(foreground=True) as launcher:
            small, large = (start_cache(launcher, backend.address) for _ in range(2))
            started = time.monotonic()
            await time_purges(small, large, entries)
            await count_neighbours_hits(large)
            print(f"\nThe run took {time.monotonic() - started:.0f} s")


if __name__ == "__main__":
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument(
        "--thousands",
        type=int,
        default=1000,
        choices=range(1, 5001),
        metavar="N",
        help="of answers in the large cache",
    )
    asyncio.run(main(flags.parse_args().thousands * 1000))
