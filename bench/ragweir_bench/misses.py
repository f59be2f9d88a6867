"""`make bench BENCH=misses`: what a call costs that reaches the backend, under a budget and a cache."""

import asyncio
import itertools
import json
import os
import random
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from statistics import median
from typing import Any

from rig.bare import CONTENT_LENGTH, Connection, connect
from rig.waiting import fetch

from ragweir_bench import envoy, litellm, machine, tensorzero
from ragweir_bench.checks import Invalid
from ragweir_bench.lab import Backend, Lab, Subject
from ragweir_bench.measure import pin
from ragweir_bench.report import Spread, met, publish, setting, table
from ragweir_bench.traffic import CHAT_PATH, KIB, MODEL, passage_line, request

CONNECTIONS, TURNS, LONGEST = 4, 50, 400 * KIB
SETTLE_SECONDS = 0.15
COUNTED = ("gateway", "bridge")
POLICY: dict[str, Any] = {
    "prices": [{"model": "*", "input": 1, "output": 4}],
    "limits": {"rps": {"requests": "1000000/s"}, "month": {"spend": 1_000_000, "each": "month"}},
    "routes": [
        {
            "name": "chat",
            "match": {"path": CHAT_PATH},
            "api": "openai-chat",
            "limits": ["rps", "month"],
            "cache": {"ttl": "1d", "share": "tenant"},
        }
    ],
}
SERIALS = itertools.count()


@dataclass(frozen=True)
class Gateway:
    title: str
    start: Callable[[Lab], Subject]
    path: str = CHAT_PATH
    members: Mapping[str, object] | None = None


GATEWAYS = {
    "envoy": Gateway("Plain Envoy", envoy.plain_proxy),
    "copy": Gateway("A filter that only copies", partial(envoy.reply_only, answer="")),
    "ragweir": Gateway("ragweir", partial(envoy.ragweir, **POLICY)),
    "tensorzero": Gateway("TensorZero", tensorzero.redis_cache, tensorzero.CHAT_PATH, tensorzero.MEMBERS),
    "litellm": Gateway("LiteLLM", litellm.redis_cache),
}


@cache
def message(number: int, size: int) -> bytes:
    chance, text = random.Random(number), ""
    while len(json.dumps(text, ensure_ascii=False).encode()) < size - 200:
        text += passage_line(chance)
    return json.dumps(
        {"role": ("assistant", "user")[number % 2], "content": text}, ensure_ascii=False
    ).encode()


def opening() -> bytes:
    return json.dumps({"role": "user", "content": f"This is ticket {next(SERIALS)}."}).encode()


def turns(count: int) -> list[bytes]:
    return [message(number, LONGEST // TURNS // 2) for number in range(2 * count)]


def growing() -> Iterator[list[bytes]]:
    first = opening()
    return ([first, *turns(count)] for count in range(1, TURNS + 1))


@dataclass(frozen=True)
class Calls:
    title: str
    messages: Callable[[], Iterator[list[bytes]]]
    """Those of each call that one connection makes in a round."""
    streams: bool = False
    at_most: float | None = None


CALLS = {
    "small": Calls("A small call", lambda: ([opening(), message(1, KIB // 2)] for _ in range(100))),
    "stream": Calls("32 KiB, 200 events", lambda: ([opening(), *turns(4)] for _ in range(4)), True, 1.45),
    "growing": Calls("A conversation that grows to 400 KiB", growing, at_most=4),
    "unseen": Calls("400 KiB never seen", lambda: ([opening(), *turns(TURNS)] for _ in range(25))),
}


@dataclass(frozen=True)
class Sample:
    cpu_ms: dict[str, float]
    first_byte_ms: float

    @property
    def counted_ms(self) -> float:
        return sum(self.cpu_ms.get(name, 0) for name in COUNTED)


def model_server(lab: Lab) -> Backend:
    process = lab.launcher.run(
        sys.executable, "-m", "ragweir_bench.model_server", env={"PYTHONPATH": str(Path(__file__).parents[1])}
    )
    address = process.await_addresses()["listen"]
    return Backend(process, address, lambda: Counter(backend=int(fetch(f"http://{address}/"))))


async def first_byte_of(connection: Connection, asked: bytes) -> float:
    """In seconds. It returns once the whole answer has come."""
    began = time.perf_counter()
    connection.send(asked)
    head = await connection.reader.readuntil(b"\r\n\r\n")
    await connection.reader.readexactly(1)
    took, length = time.perf_counter() - began, CONTENT_LENGTH.search(head)
    rest = await (
        connection.reader.readexactly(int(length[1]) - 1)
        if length
        else connection.reader.readuntil(b"\r\n0\r\n\r\n")
    )
    if not head.startswith(b"HTTP/1.1 200") or b'"stop"' not in rest:
        raise Invalid(f"the answer was {head!r} {rest[:300]!r}")
    return took


async def send(address: str, requests: Sequence[Sequence[bytes]]) -> list[float]:
    async def in_turn(connection: Connection, own: Sequence[bytes]) -> list[float]:
        times = [await first_byte_of(connection, asked) for asked in own]
        connection.hang_up()
        return times

    connections = await connect([address], len(requests), limit=1 << 20)
    return list(itertools.chain(*await asyncio.gather(*map(in_turn, connections, requests))))


def measure(gateway: Gateway, subject: Subject, calls: Calls) -> Sample:
    members = {"model": MODEL, "max_tokens": 512, "stream": calls.streams, **(gateway.members or {})}
    start = json.dumps(members).encode()[:-1] + b', "messages": ['
    bodies = [
        (start + b", ".join(messages) + b"]}" for messages in calls.messages()) for _ in range(CONNECTIONS)
    ]
    requests = [[request(body, path=gateway.path) for body in own] for own in bodies]
    before = subject.counters()
    cpu_before = {name: machine.exact_cpu_seconds(part) for name, part in subject.parts.items()}
    times = asyncio.run(send(subject.address, requests))
    time.sleep(SETTLE_SECONDS)
    used = {name: machine.exact_cpu_seconds(part) - cpu_before[name] for name, part in subject.parts.items()}
    counted = subject.counters() - before
    if counted["backend"] != len(times) or ("bridge" in used and counted["event.stored"] != len(times)):
        raise Invalid(f"{gateway.title}: {len(times)} calls were not all misses that were stored: {counted}")
    return Sample({name: seconds / len(times) * 1000 for name, seconds in used.items()}, median(times) * 1000)


def rows_of(
    calls: Calls, gateways: Mapping[str, Gateway], samples: Mapping[str, Sequence[Sample]]
) -> Iterator[list[str]]:
    for name, taken in samples.items():
        pairs = list(zip(taken, samples["envoy"], strict=True))
        times = Spread.of(one.counted_ms / plain.counted_ms for one, plain in pairs)
        cpu = [median(one.cpu_ms.get(part, 0) for one in taken) for part in (*COUNTED, "redis")]
        added = median(one.first_byte_ms - plain.first_byte_ms for one, plain in pairs)
        target = (
            f"≤ {calls.at_most:g}: {met(times.median <= calls.at_most)}"
            if calls.at_most and name == "ragweir"
            else ""
        )
        yield [
            calls.title,
            gateways[name].title,
            *(f"{ms:.2f}" if ms else "–" for ms in cpu),
            f"{times:.2f}",
            f"{added:.2f}",
            target,
        ]


def run(
    lab: Lab, names: Sequence[str], chosen: Sequence[str], against: Path | None, rounds: int, out: Path
) -> None:
    lab = replace(lab, start_backend=model_server)
    gateways = {name: gateway for name, gateway in GATEWAYS.items() if name in ("envoy", *chosen)}
    if against:
        gateways["other"] = Gateway(
            "ragweir, other build", lambda lab: GATEWAYS["ragweir"].start(replace(lab, dist=against))
        )
    subjects = {name: gateway.start(lab) for name, gateway in gateways.items()}
    for subject in subjects.values():
        for wait in subject.waits:
            wait()
        pin(subject, lab.cores)
    machine.pin(os.getpid(), lab.cores.others)
    samples = {calls: {name: list[Sample]() for name in gateways} for calls in names}
    # The first round only warms up. Every other one runs backwards, so that a drift favours nobody.
    for number, calls in itertools.product(range(rounds + 1), names):
        for name in reversed(gateways) if number % 2 else gateways:
            samples[calls][name] += [measure(gateways[name], subjects[name], CALLS[calls])] * (number > 0)
    head = [
        "Call",
        "Gateway",
        "Gateway, ms",
        "Bridge, ms",
        "Redis, ms",
        "Gateway and bridge / plain Envoy",
        "First byte, ms added",
        "Target",
    ]
    rows = [row for calls in names for row in rows_of(CALLS[calls], gateways, samples[calls])]
    method = f"{setting(lab)}. CPU for a call, at {CONNECTIONS} connections. "
    method += f"Median (lowest–highest) of {rounds} rounds."
    publish(out, "misses", [method, table(head, rows)], samples)
