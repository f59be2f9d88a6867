"""`make crowd`: single flight, leases and refreshes at full size, on two Envoys of two workers."""

import asyncio
import bisect
import contextlib
import gc
import os
import resource
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from crowd_parts import Backend, Connection, Question, Reply, connect
from services import ROOT, Service, running

POLICY = ROOT / "scripts/crowd.policy.yaml"
CROWD, ROUNDS, CALL_SECONDS, GENERATION_SECONDS, KEYS = 2000, 5, 1.0, 30, 1000
LEASE = 3
# As in the policy.
HOT_TTL, HOT_WINDOW, TOGETHER_TTL = 2, 2, 10


@dataclass
class Fleet:
    backend: Backend
    gateways: list[Service]
    broken: list[str] = field(default_factory=list)

    @property
    def addresses(self) -> list[str]:
        return [gateway.addresses["listen"] for gateway in self.gateways]

    def expect(self, holds: bool, promise: str) -> None:
        if not holds:
            self.broken.append(promise)


async def at_once(connections: list[Connection], question: Question) -> tuple[list[Reply], float]:
    """Every reply, and the time from the first request to the last of them."""
    request, started = question.request(), time.monotonic()
    for connection in connections:
        connection.send(request)
    return [await connection.reply() for connection in connections], time.monotonic() - started


async def crowds(fleet: Fleet) -> None:
    print(f"{CROWD:,} identical requests at once, to a backend that takes {CALL_SECONDS:.0f} s")
    connections = await connect(fleet.addresses, CROWD)
    for number in range(ROUNDS):
        question = Question(f"crowd {number}", CALL_SECONDS)
        replies, cold = await at_once(connections, question)
        hits, warm = await at_once(connections, question)
        calls, bound = len(fleet.backend.calls[question.name]), 1.2 * CALL_SECONDS + warm
        print(
            f"  backend calls: {calls}; all answered in {cold:.3f} s, or {warm:.3f} s on a warm cache;"
            f" the difference is {(cold - warm) / CALL_SECONDS:.2f} calls"
        )
        fleet.expect(calls == 1 and {reply.call for reply in replies} == {1}, "a crowd shares one call")
        fleet.expect(all(hit.is_fresh_hit for hit in hits), "the same crowd then hits")
        fleet.expect(cold <= bound, "a crowd is answered within 1.2 calls and its warm time")

    question = Question("impatient", 2 * CALL_SECONDS)
    filler, *waiters = connections
    filler.send(question.request())
    await fleet.backend.until_called(question)
    for waiter in waiters:
        waiter.send(question.request())
    await asyncio.sleep(CALL_SECONDS / 2)
    for waiter in waiters[::3]:
        waiter.hang_up()
    staying = [filler, *waiters[1::3], *waiters[2::3]]
    answered = [(await connection.reply()).call for connection in staying].count(1)
    calls = len(fleet.backend.calls[question.name])
    print(f"  {CROWD - len(staying)} hung up; {answered:,} of the other {len(staying):,} got the one answer")
    fleet.expect((answered, calls) == (len(staying), 1), "waiters that hang up harm nobody")
    for connection in staying:
        connection.hang_up()


async def long_generation(fleet: Fleet) -> None:
    question = Question("long", GENERATION_SECONDS)
    connections = await connect(fleet.addresses, 100)
    for connection in connections:
        connection.send(question.request())
        await asyncio.sleep(0.9 * GENERATION_SECONDS / len(connections))
    answered = [(await connection.reply()).call for connection in connections].count(1)
    calls = len(fleet.backend.calls[question.name])
    print(f"A {GENERATION_SECONDS} s generation, joined by {len(connections)} requests while it ran")
    print(f"  backend calls: {calls}; {answered} got its answer")
    fleet.expect((answered, calls) == (len(connections), 1), "a long generation keeps its lease")


async def hot_key(fleet: Fleet) -> None:
    question = Question("hot", 0.2, "/hot")
    connections, replies = await connect(fleet.addresses, 8), list[Reply]()
    await connections[0].ask(question)
    end = time.monotonic() + 10 * HOT_TTL
    while time.monotonic() < end:
        replies.append(await connections[len(replies) % len(connections)].ask(question))
        await asyncio.sleep(0.025)
    await asyncio.sleep(2 * HOT_WINDOW + 2 * HOT_TTL)
    calls, hits = fleet.backend.calls[question.name], sum(reply.is_fresh_hit for reply in replies)
    print(f"A hot key, asked for steadily over ten lifetimes of {HOT_TTL} s")
    print(f"  {hits} fresh hits of {len(replies)} requests; {sum(at < end for at in calls) - 1} refreshes")
    print(f"  the last refresh began {calls[-1] - end:+.1f} s from the last request")
    fleet.expect(hits == len(replies), "a hot key never misses")
    fleet.expect(calls[-1] < end + 2 * HOT_WINDOW, "a cooled key is no longer refreshed")


async def expiry(fleet: Fleet) -> None:
    questions = [Question(f"together {number}", path="/together") for number in range(KEYS)]
    connections, calls = await connect(fleet.addresses, 50), fleet.backend.calls

    async def ask_all(due: list[Question]) -> None:
        async def ask_share(place: int) -> None:
            for question in due[place :: len(connections)]:
                await connections[place].ask(question)

        await asyncio.gather(*map(ask_share, range(len(connections))))

    await ask_all(questions)
    while unexpired := [question for question in questions if len(calls[question.name]) < 2]:
        await ask_all(unexpired)
        await asyncio.sleep(0.05)
    stored, expired = (sorted(calls[question.name][call] for question in questions) for call in (0, 1))
    lifetimes = [calls[question.name][1] - calls[question.name][0] for question in questions]
    busiest = max(bisect.bisect(expired, at + 0.5) - place for place, at in enumerate(expired))
    print(f"{KEYS:,} keys stored within {stored[-1] - stored[0]:.2f} s, with a ttl of {TOGETHER_TTL} s")
    print(f"  asked for again and again, they missed after {min(lifetimes):.1f} to {max(lifetimes):.1f} s")
    print(f"  at most {busiest} of them in any half second")
    fleet.expect(busiest < KEYS / 2 and min(lifetimes) < 0.9 * TOGETHER_TTL, "keys do not expire together")


async def killed_envoy(fleet: Fleet) -> None:
    question, (doomed, survivor) = Question("orphaned", 2), fleet.gateways
    [filler] = await connect([doomed.addresses["listen"]], 1)
    filler.send(question.request())
    await fleet.backend.until_called(question)
    waiting = asyncio.create_task(at_once(await connect([survivor.addresses["listen"]], 100), question))
    await asyncio.sleep(1)
    print("The filler's Envoy is killed, with 100 requests waiting on the other", flush=True)
    envoy = subprocess.check_output(["pgrep", "-P", str(doomed.process.pid), "envoy"])
    os.kill(int(envoy), signal.SIGKILL)
    killed = time.monotonic()
    pause = await fleet.backend.until_called(question, 2) - killed
    answered = [reply.call for reply in (await waiting)[0]].count(2)
    print(f"  one took over after {pause:.2f} s (a lease lasts {LEASE} s); {answered} got its answer")
    fleet.expect(pause <= 2 * LEASE and answered == 100, "a waiter takes over within two leases")


@contextlib.contextmanager
def two_gateways(backend_port: int) -> Iterator[list[Service]]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with contextlib.ExitStack() as parts:
        command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
        parts.callback(parts.enter_context(subprocess.Popen(command, stdout=subprocess.DEVNULL)).terminate)
        flags = [f"--{name}=127.0.0.1:0" for name in ("listen", "admin", "envoy-admin")]
        flags += [f"--backend=127.0.0.1:{backend_port}", f"--redis=redis://127.0.0.1:{port}"]
        flags += [f"--policy={POLICY}", "--workers=2"]
        yield [parts.enter_context(running(ROOT / "dist/ragweir", "up", *flags)) for _ in range(2)]


async def main() -> list[str]:
    backend = Backend()
    server = await asyncio.start_server(backend.serve, "127.0.0.1", 0)
    with two_gateways(server.sockets[0].getsockname()[1]) as gateways:
        fleet = Fleet(backend, gateways)
        async with asyncio.timeout(180):
            await crowds(fleet)
            await asyncio.gather(long_generation(fleet), hot_key(fleet))
            await expiry(fleet)
            await killed_envoy(fleet)
    return fleet.broken


if __name__ == "__main__":
    allowed, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(allowed, 2 * CROWD), most))
    # A collection in the middle of a crowd would be counted as the gateway's time.
    gc.disable()
    if broken := asyncio.run(main()):
        sys.exit("Not true: " + "; ".join(dict.fromkeys(broken)))
