"""Single flight, leases and refreshes at full size, on two Envoys of two workers."""

import asyncio
import bisect
import gc
import json
import os
import signal
import subprocess
import sys
import time
from collections import defaultdict
from dataclasses import dataclass, field

from rig import ROOT
from rig.backend import Answer, Backend, Call
from rig.bare import Connection, Reply, connect, request
from rig.gateway import ANY_PORTS, Up
from rig.processes import allow_open_files, scratch_launcher
from rig.servers import Servers
from rig.topologies import Single
from rig.waiting import eventually

POLICY = ROOT / "tests/drills/crowd.policy.yaml"
CROWD, ROUNDS, CALL_SECONDS, GENERATION_SECONDS, KEYS = 2000, 5, 1.0, 30, 1000
LEASE = 3
# As in the policy.
HOT_TTL, HOT_WINDOW, TOGETHER_TTL = 2, 2, 10


@dataclass(frozen=True)
class Question:
    name: str
    seconds: float = 0
    """How long the backend takes over it."""
    path: str = "/ask"

    def request(self) -> bytes:
        return request(self.path, {"name": self.name, "seconds": self.seconds})


def call_of(reply: Reply) -> int | None:
    """Which of the backend's calls for the question gave this answer, from 1."""
    return int(json.loads(reply.body)["call"]) if reply.is_ok else None


@dataclass
class Fleet:
    gateways: list[Up] = field(default_factory=list)
    calls: defaultdict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    """When each of the backend's calls began, by its question's name."""
    broken: list[str] = field(default_factory=list)

    def answer(self, call: Call) -> Answer:
        """Of 2 KiB."""
        calls = self.calls[call.json["name"]]
        calls.append(time.monotonic())
        return Answer({"call": len(calls), "answer": "weir " * 400}, delay=call.json["seconds"])

    async def until_called(self, question: Question, times: int = 1) -> float:
        """When that call began."""
        await eventually(lambda: len(self.calls[question.name]) >= times, seconds=20)
        return self.calls[question.name][times - 1]

    @property
    def addresses(self) -> list[str]:
        return [gateway.listen for gateway in self.gateways]

    def expect(self, holds: bool, promise: str) -> None:
        if not holds:
            self.broken.append(promise)


async def at_once(connections: list[Connection], question: Question) -> tuple[list[Reply], float]:
    """Every reply, and the time from the first request to the last of them."""
    sent, started = question.request(), time.monotonic()
    for connection in connections:
        connection.send(sent)
    return [await connection.reply() for connection in connections], time.monotonic() - started


async def crowds(fleet: Fleet) -> None:
    print(f"{CROWD:,} identical requests at once, to a backend that takes {CALL_SECONDS:.0f} s")
    connections = await connect(fleet.addresses, CROWD)
    for number in range(ROUNDS):
        question = Question(f"crowd {number}", CALL_SECONDS)
        replies, cold = await at_once(connections, question)
        hits, warm = await at_once(connections, question)
        calls, bound = len(fleet.calls[question.name]), 1.2 * CALL_SECONDS + warm
        print(
            f"  backend calls: {calls}; all answered in {cold:.3f} s, or {warm:.3f} s on a warm cache;"
            f" the difference is {(cold - warm) / CALL_SECONDS:.2f} calls"
        )
        fleet.expect(calls == 1 and {call_of(reply) for reply in replies} == {1}, "a crowd shares one call")
        fleet.expect(all(hit.is_fresh_hit for hit in hits), "the same crowd then hits")
        fleet.expect(cold <= bound, "a crowd is answered within 1.2 calls and its warm time")

    question = Question("impatient", 2 * CALL_SECONDS)
    filler, *waiters = connections
    filler.send(question.request())
    await fleet.until_called(question)
    for waiter in waiters:
        waiter.send(question.request())
    await asyncio.sleep(CALL_SECONDS / 2)
    for waiter in waiters[::3]:
        waiter.hang_up()
    staying = [filler, *waiters[1::3], *waiters[2::3]]
    answered = [call_of(await connection.reply()) for connection in staying].count(1)
    calls = len(fleet.calls[question.name])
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
    answered = [call_of(await connection.reply()) for connection in connections].count(1)
    calls = len(fleet.calls[question.name])
    print(f"A {GENERATION_SECONDS} s generation, joined by {len(connections)} requests while it ran")
    print(f"  backend calls: {calls}; {answered} got its answer")
    fleet.expect((answered, calls) == (len(connections), 1), "a long generation keeps its lease")


async def hot_key(fleet: Fleet) -> None:
    question = Question("hot", 0.2, "/hot")
    connections, replies = await connect(fleet.addresses, 8), list[Reply]()
    await connections[0].ask(question.request())
    end = time.monotonic() + 10 * HOT_TTL
    while time.monotonic() < end:
        replies.append(await connections[len(replies) % len(connections)].ask(question.request()))
        await asyncio.sleep(0.025)
    await asyncio.sleep(2 * HOT_WINDOW + 2 * HOT_TTL)
    calls, hits = fleet.calls[question.name], sum(reply.is_fresh_hit for reply in replies)
    print(f"A hot key, asked for steadily over ten lifetimes of {HOT_TTL} s")
    print(f"  {hits} fresh hits of {len(replies)} requests; {sum(at < end for at in calls) - 1} refreshes")
    print(f"  the last refresh began {calls[-1] - end:+.1f} s from the last request")
    fleet.expect(hits == len(replies), "a hot key never misses")
    fleet.expect(calls[-1] < end + 2 * HOT_WINDOW, "a cooled key is no longer refreshed")


async def expiry(fleet: Fleet) -> None:
    questions = [Question(f"together {number}", path="/together") for number in range(KEYS)]
    connections, calls = await connect(fleet.addresses, 50), fleet.calls

    async def ask_all(due: list[Question]) -> None:
        async def ask_share(place: int) -> None:
            for question in due[place :: len(connections)]:
                await connections[place].ask(question.request())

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
    [filler] = await connect([doomed.listen], 1)
    filler.send(question.request())
    await fleet.until_called(question)
    waiting = asyncio.create_task(at_once(await connect([survivor.listen], 100), question))
    await asyncio.sleep(1)
    print("The filler's Envoy is killed, with 100 requests waiting on the other", flush=True)
    envoy = subprocess.check_output(["pgrep", "-P", str(doomed.process.popen.pid), "envoy"])
    os.kill(int(envoy), signal.SIGKILL)
    killed = time.monotonic()
    pause = await fleet.until_called(question, 2) - killed
    answered = [call_of(reply) for reply in (await waiting)[0]].count(2)
    print(f"  one took over after {pause:.2f} s (a lease lasts {LEASE} s); {answered} got its answer")
    fleet.expect(pause <= 2 * LEASE and answered == 100, "a waiter takes over within two leases")


async def main() -> list[str]:
    fleet = Fleet()
    async with Backend(fleet.answer, keeps_calls=False) as backend:
        with scratch_launcher(foreground=True) as launcher:
            flags = [*ANY_PORTS, "--workers=2", f"--redis={Single(Servers(launcher)).url}"]
            fleet.gateways = [Up(launcher, POLICY, backend.address, *flags) for _ in range(2)]
            for gateway in fleet.gateways:
                await gateway.ready()
            async with asyncio.timeout(180):
                await crowds(fleet)
                await asyncio.gather(long_generation(fleet), hot_key(fleet))
                await expiry(fleet)
                await killed_envoy(fleet)
    return fleet.broken


if __name__ == "__main__":
    allow_open_files(2 * CROWD)
    # A collection in the middle of a crowd would be counted as the gateway's time.
    gc.disable()
    if broken := asyncio.run(main()):
        sys.exit("Not true: " + "; ".join(dict.fromkeys(broken)))
