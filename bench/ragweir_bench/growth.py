"""`make bench BENCH=growth`: what larger requests, more tenants and more keys cost."""

import random
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median

from ragweir_bench import checks, envoy
from ragweir_bench.lab import Lab
from ragweir_bench.measure import Row, Sample, interleave, start
from ragweir_bench.report import gateway_cpu, met, publish, ratio, setting, table, throughput
from ragweir_bench.traffic import (
    KIB,
    SERIAL,
    Traffic,
    chat,
    chat_of_small_members,
    new_questions,
    new_tenants,
    request,
)

SMALL_KIB, LARGE_KIB, MOST_COST = 50, 500, 12
FEW_TENANTS, MANY_TENANTS, LEAST_THROUGHPUT = 1_000, 10_000, 0.9
LOCAL_CACHE_MIB = 32
SLICE_SECONDS = 5

Shape = Callable[[object, int, Mapping[str, object]], bytes]
SHAPES: dict[str, Shape] = {
    "one long string": chat,
    "many small members": chat_of_small_members,
}
TIERS = {
    "Local hits": (partial(envoy.ragweir, local_cache="128MiB"), checks.LOCAL_HIT),
    "Redis hits": (partial(envoy.ragweir, local_cache=0), checks.REDIS_HIT),
}
FLOODS = {"keys": new_questions, "tenants": new_tenants}
PARTS = ("size", "tenants", "memory")


def large_requests(body: Shape, kib: int) -> Traffic:
    """With a new `user` in each, which the key leaves out. A worker would not parse the same bytes twice."""
    return Traffic([request(body(number, kib * KIB, {"user": SERIAL})) for number in range(8)])


def spread_over(tenants: int) -> Traffic:
    """The same questions for any number of tenants, so that the caches hold as many answers."""
    requests = [request(chat(number), f"tenant-{number % tenants:05}") for number in range(MANY_TENANTS)]
    random.Random(0).shuffle(requests)
    return Traffic(requests)


def file_name(*words: object) -> str:
    return "-".join(map(str, words)).replace(" ", "-")


def measure_pair(lab: Lab, rows: Mapping[str, Row], rounds: int, seconds: int) -> list[list[Sample]]:
    with lab.apart() as apart:
        return list(interleave(start(apart, rows), rounds, seconds).values())


def size(lab: Lab, rounds: int, seconds: int) -> tuple[str, object]:
    lines, figures = [], {}
    for shape, body in SHAPES.items():
        # With few connections, little work is left unfinished when a round ends.
        rows = {
            file_name(shape, kib): Row(
                shape, envoy.ragweir, partial(large_requests, body, kib), checks.LOCAL_HIT, connections=4
            )
            for kib in (SMALL_KIB, LARGE_KIB)
        }
        small, large = measure_pair(lab, rows, rounds, seconds)
        cost = ratio(gateway_cpu, large, small)
        cpu = [f"{median(map(gateway_cpu, taken)):,.0f}" for taken in (small, large)]
        lines.append(
            [shape.capitalize(), *cpu, f"{cost:.1f}", f"≤ {MOST_COST}: {met(cost.median <= MOST_COST)}"]
        )
        figures[shape] = {"ratio": cost, "small": small, "large": large}
    head = [
        "Local hit on a body of",
        f"Envoy, µs at {SMALL_KIB} KiB",
        f"At {LARGE_KIB} KiB",
        "Ratio",
        "Target",
    ]
    return table(head, lines), figures


def bridge_operations(sample: Sample) -> float:
    return sample.counted.get("bridge.operations", 0) / sample.requests


def tenants(lab: Lab, rounds: int, seconds: int) -> tuple[str, object]:
    lines, figures = [], {}
    for tier, (gateway, expected) in TIERS.items():
        rows = {
            file_name(tier, count): Row(tier, gateway, partial(spread_over, count), expected)
            for count in (FEW_TENANTS, MANY_TENANTS)
        }
        few, many = measure_pair(lab, rows, rounds, seconds)
        kept, by_cpu = ratio(throughput, many, few), ratio(gateway_cpu, few, many)
        rates = [f"{median(map(throughput, taken)):,.0f}" for taken in (few, many)]
        asked = " / ".join(f"{median(map(bridge_operations, taken)):.2f}" for taken in (few, many))
        target = f"≥ {LEAST_THROUGHPUT}: {met(kept.median >= LEAST_THROUGHPUT)}"
        lines.append([tier, *rates, asked, f"{kept:.2f}", f"{by_cpu:.2f}", target])
        figures[tier] = {"ratio": kept, "by_gateway_cpu": by_cpu, "few": few, "many": many}
    head = ["Traffic", f"Requests/s, {FEW_TENANTS:,} tenants", f"{MANY_TENANTS:,} tenants"]
    head += ["Bridge operations per request", "Ratio", "By the gateway's CPU", "Target"]
    return table(head, lines), figures


@dataclass(frozen=True)
class Reading:
    requests: int
    envoy_mib: float
    bridge_mib: float


def flood(lab: Lab, name: str, count: int) -> list[Reading]:
    """Allocated memory before the first request, and after each slice of them."""
    gateway = partial(envoy.ragweir, redis_memory="256mb", local_cache=f"{LOCAL_CACHE_MIB}MiB")
    (running,) = start(lab, {name: Row(name, gateway, FLOODS[name], checks.STORED_MISS)})

    def read(requests: int) -> Reading:
        parts = running.subject.parts
        return Reading(requests, parts["gateway"].allocated_mib(), parts["bridge"].allocated_mib())

    running.check_one_answer()
    running.settled_counters()
    readings = [read(0)]
    while (sent := readings[-1].requests) < count:
        readings.append(read(sent + running.measure(SLICE_SECONDS).requests))
        print(
            f"distinct {name}: {readings[-1].requests:,}, {readings[-1].envoy_mib:.0f} MiB", file=sys.stderr
        )
    return readings


def memory(lab: Lab, count: int) -> tuple[str, object]:
    lines, figures = [], {}
    for name in FLOODS:
        with lab.apart() as apart:
            readings = figures[name] = flood(apart, name, count)
        quarter, half = (next(each for each in readings if each.requests >= count / n) for n in (4, 2))
        beyond = max(each.envoy_mib for each in readings) - readings[0].envoy_mib - LOCAL_CACHE_MIB
        mib = [each.envoy_mib for each in (readings[0], quarter, half, readings[-1])]
        mib += [beyond, max(each.bridge_mib for each in readings)]
        lines.append([f"{readings[-1].requests:,} {name}", *(f"{each:.0f}" for each in mib)])
    head = ["Distinct", "Envoy at the start, MiB", "After a quarter", "After half", "At the end"]
    return table([*head, f"Growth beyond `local_cache` ({LOCAL_CACHE_MIB} MiB)", "Bridge"], lines), figures


def run(lab: Lab, parts: Sequence[str], rounds: int, seconds: int, distinct: int, out: Path) -> None:
    measures = {
        "size": partial(size, lab, rounds, seconds),
        "tenants": partial(tenants, lab, rounds, seconds),
        "memory": partial(memory, lab, distinct),
    }
    results = {part: measures[part]() for part in PARTS if part in parts}
    where = setting(lab)
    heading = f"{where}. Ratios are the median (lowest–highest) of {rounds} rounds of {seconds} s."
    figures = {"setting": where} | {part: figures for part, (_, figures) in results.items()}
    publish(out, "growth", [heading, *(text for text, _ in results.values())], figures)
