"""`make bench-purge`: a purge's cost in a small cache and a large one, and its cost to other tenants."""

import argparse
import asyncio
import contextlib
import json
import re
import socket
import statistics
import subprocess
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import redis
from demo import expect, post
from services import ROOT, running

POLICY = ROOT / "scripts/purge_bench.policy.yaml"
SMALL, DOCUMENTS, BULK_DOCUMENTS, ROUNDS, CONNECTIONS = 1_000, 1_000, 100_000, 21, 64
CONTENT_LENGTH = re.compile(rb"content-length: (\d+)", re.IGNORECASE)


async def read_message(reader: asyncio.StreamReader) -> tuple[bytes, bytes]:
    """Bare HTTP, because an HTTP library would take most of the time that a million fills need."""
    head = await reader.readuntil(b"\r\n\r\n")
    length = CONTENT_LENGTH.search(head)
    return head, await reader.readexactly(int(length[1])) if length else b""


async def backend(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    """Answers question N with document N modulo DOCUMENTS."""
    # Python 3.11 prints a traceback for each handler that is cancelled when the run ends.
    endings = (asyncio.IncompleteReadError, ConnectionError, asyncio.CancelledError)
    with contextlib.suppress(*endings), contextlib.closing(writer):
        while True:
            _, request = await read_message(reader)
            body = b'{"sources":[{"id":%d}]}' % (json.loads(request)["n"] % DOCUMENTS)
            head = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n"
            writer.write(head % len(body) + body)


@dataclass(frozen=True)
class Cache:
    listen: str
    admin: str
    redis: redis.Redis

    async def hits(self, tenant: str, questions: Sequence[int]) -> int:
        """Asks each question once."""
        head = "POST /v1/ask HTTP/1.1\r\nhost: bench\r\ncontent-type: application/json\r\n"
        head += f"x-tenant-id: {tenant}\r\n"

        async def ask(share: Sequence[int]) -> int:
            host, port = self.listen.rsplit(":", 1)
            reader, writer = await asyncio.open_connection(host, port)
            hits = 0
            with contextlib.closing(writer):
                for number in share:
                    body = f'{{"kb":"kb","n":{number}}}'
                    writer.write(f"{head}content-length: {len(body)}\r\n\r\n{body}".encode())
                    async with asyncio.timeout(30):
                        reply, _ = await read_message(reader)
                    expect(reply.startswith(b"HTTP/1.1 200"), f"an answer, not {reply!r}")
                    hits += b"ragweir; hit" in reply
            return hits

        return sum(
            await asyncio.gather(*(ask(questions[start::CONNECTIONS]) for start in range(CONNECTIONS)))
        )

    async def purge(self, purge: dict[str, object]) -> float:
        reply = await asyncio.to_thread(post, self.admin, "/v1/purge", None, purge)
        expect(reply.status == 200, f"the purge to succeed, not {reply.content}")
        return reply.seconds


@contextlib.contextmanager
def cache(backend_port: int) -> Iterator[Cache]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with contextlib.ExitStack() as parts:
        command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
        parts.callback(parts.enter_context(subprocess.Popen(command, stdout=subprocess.DEVNULL)).terminate)
        flags = [f"--{name}=127.0.0.1:0" for name in ("listen", "admin", "envoy-admin")]
        flags += [
            f"--policy={POLICY}",
            f"--backend=127.0.0.1:{backend_port}",
            f"--redis=redis://127.0.0.1:{port}",
        ]
        up = parts.enter_context(running(ROOT / "dist/ragweir", "up", "--workers=1", *flags))
        yield Cache(up.addresses["listen"], up.addresses["admin"], redis.Redis("127.0.0.1", port))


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
    server = await asyncio.start_server(backend, "127.0.0.1", 0)
    port = server.sockets[0].getsockname()[1]
    with cache(port) as small, cache(port) as large:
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
