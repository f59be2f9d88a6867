"""Starts rows, and measures them in interleaved rounds."""

import http.client
import json
import os
import socket
import sys
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from rig.waiting import until

from ragweir_bench import machine
from ragweir_bench.checks import Expected, Invalid
from ragweir_bench.lab import Lab, Subject, check_for_crashes
from ragweir_bench.traffic import ANSWER, SERIAL, Traffic
from ragweir_bench.wrk import Sent, Wrk

CONNECTIONS = 64
SETTLE_SECONDS = 0.12
"""Over two of the ticks on which the filter hands its counts to Envoy."""
SETTLED_CPU_SECONDS = 0.05


@dataclass(frozen=True)
class Row:
    title: str
    start: Callable[[Lab], Subject]
    traffic: Callable[[], Traffic]
    expected: Expected
    connections: int = CONNECTIONS
    stretch: int = 1
    """A slow server's rounds are this many times as long, so that abandoned requests weigh little."""


@dataclass(frozen=True)
class Sample:
    requests: int
    per_second: float
    latency_us: dict[str, int]
    cpu_us: dict[str, float]
    """For one request, by process."""
    busy: dict[str, float]
    """The share of the time that the `gateway`'s core, the `others`, and `every` core were not idle."""
    disturbance: float
    """The share of all cores' time that went to other programs, or to the machine's host."""
    counted: dict[str, int]


def worker_threads(subject: Subject) -> list[int]:
    threads = machine.threads(subject.parts["gateway"])
    workers = [thread for thread, name in threads.items() if subject.worker_name in (None, name)]
    if not workers:
        raise Invalid(f"no thread is named {subject.worker_name}")
    return workers


def pin(subject: Subject, cores: machine.Cores) -> None:
    for part in subject.parts.values():
        for thread in machine.threads(part):
            machine.pin(thread, cores.others)
    for thread in worker_threads(subject):
        machine.pin(thread, [cores.gateway])


class Running:
    def __init__(self, lab: Lab, name: str, row: Row) -> None:
        self.lab, self.name, self.row = lab, name, row
        self.subject, self.traffic = row.start(lab), row.traffic()
        self.wrk = Wrk(self.subject.address, self.traffic, lab.launcher.directory / f"{name}.requests")

    def await_ready(self) -> None:
        for wait in self.subject.waits:
            wait()

    def warm_up(self) -> None:
        """Fills the caches, reads one answer, and lets the runtimes and pools reach their steady state."""
        self.wrk.send_exactly(len(self.traffic.requests), self.row.connections)
        self.check_one_answer()
        self.wrk.send_for(1, self.row.connections)
        self.settled_counters()

    def check_one_answer(self) -> None:
        host, port = self.subject.address.split(":")
        with socket.create_connection((host, int(port)), timeout=20) as connection:
            connection.sendall(self.traffic.requests[0].replace(SERIAL.encode(), b"9" * len(SERIAL)))
            reply = http.client.HTTPResponse(connection)
            reply.begin()
            body = reply.read().decode()
        # LiteLLM and TensorZero rewrite the JSON around the text.
        if reply.status != 200 or json.loads(ANSWER)["choices"][0]["message"]["content"] not in body:
            raise Invalid(f"{self.name}: the answer was {reply.status} {body[:300]!r}")

    def settled_counters(self) -> Counter[str]:
        """Once they stand still, and the gateway has finished with abandoned requests."""

        def look() -> tuple[Counter[str], float]:
            return self.subject.counters(), machine.cpu_seconds(self.subject.parts)["gateway"]

        def stands_still() -> list[Counter[str]]:
            before, cpu_before = look()
            time.sleep(SETTLE_SECONDS)
            after, cpu_after = look()
            # A worker that checks issued keys asks its bridge for news even when idle.
            has_moved = any(not name.startswith("bridge.") for name in after - before)
            return [after] if not has_moved and cpu_after - cpu_before < SETTLED_CPU_SECONDS else []

        check_for_crashes(self.subject.parts.values())
        return until(f"{self.name} is idle", stands_still)[0]

    def checked(self, sent: Sent, before: Counter[str], abandoned: int) -> Counter[str]:
        """What was counted since `before`."""
        counted = self.settled_counters() - before
        try:
            self.row.expected.check(sent, counted, abandoned)
        except Invalid as fault:
            raise Invalid(f"{self.name}: {fault}") from None
        return counted

    def measure(self, seconds: int) -> Sample:
        parts, cores = self.subject.parts, self.lab.cores
        before = self.subject.counters()
        cpu_before, idle_before = machine.cpu_seconds(parts), machine.idle_seconds(cores)
        started = time.monotonic()
        sent = self.wrk.send_for(seconds * self.row.stretch, self.row.connections)
        elapsed = time.monotonic() - started
        cpu, idle = machine.cpu_seconds(parts), machine.idle_seconds(cores)
        counted = self.checked(sent, before, abandoned=self.row.connections)
        used = {name: cpu[name] - cpu_before[name] for name in cpu}
        busy = {group: 1 - (idle[group] - idle_before[group]) / elapsed for group in idle}
        return Sample(
            requests=sent.requests,
            per_second=sent.requests / sent.seconds,
            latency_us=sent.latency_us,
            cpu_us={name: used[name] / sent.requests * 1e6 for name in used},
            busy=busy,
            disturbance=max(0, busy["every"] - sum(used.values()) / elapsed / len(cores.every)),
            counted=dict(counted),
        )


def start(lab: Lab, rows: Mapping[str, Row]) -> list[Running]:
    """They start on every core. Afterwards this process, and so each wrk, keeps off the gateway's."""
    machine.pin(os.getpid(), lab.cores.every)
    running = [Running(lab, name, row) for name, row in rows.items()]
    for each in running:
        each.await_ready()
        pin(each.subject, lab.cores)
    machine.pin(os.getpid(), lab.cores.others)
    return running


def interleave(running: Sequence[Running], rounds: int, seconds: int) -> dict[str, list[Sample]]:
    """Every other round runs backwards, so that a drift of the machine favours no row."""
    for each in running:
        each.warm_up()
    samples: dict[str, list[Sample]] = {each.name: [] for each in running}
    for number in range(rounds):
        for each in reversed(running) if number % 2 else running:
            samples[each.name].append(each.measure(seconds))
        rates = ", ".join(f"{name} {taken[-1].per_second:,.0f}" for name, taken in samples.items())
        disturbance = max(taken[-1].disturbance for taken in samples.values())
        print(f"round {number + 1}: {rates} requests/s; other work up to {disturbance:.0%}", file=sys.stderr)
    return samples
