"""Prints the figures, draws dist/queue.svg, and fails if a target is missed."""

import argparse
import asyncio
import gc
import os
import signal
import sys
import time

from rig import ROOT
from rig.backend import Backend
from rig.bare import Connection, connect, request
from rig.processes import Launcher, allow_open_files, scratch_launcher
from rig.waiting import eventually

from .chart import draw
from .contest import FAIR, WAYS, Contest
from .site import Site, Slots, chat, envoy_of

SLOTS, REAL_SLOTS, LEASE, FEW, MANY = 8, 2, 3, 100, 10_000


async def compare(site: Site, slots: int, seconds: float) -> dict[str, Contest]:
    contests = {}
    print("| Way | Slots busy | Quiet tenant's wait, p50 / p99 | Its calls | Longest call | Token ratio |")
    for way in WAYS:
        contest = contests[way] = await Contest.run(site, way, slots, seconds)
        median, p99 = (1000 * contest.quiet_wait(quantile) for quantile in (0.5, 0.99))
        print(
            f"| {way} | {contest.busy():.1%} | {median:,.0f} / {p99:,.0f} ms | {len(contest.quiet_waits())}"
            f" | {1000 * contest.longest_call():,.0f} ms | {contest.token_ratio():.2f} |",
            flush=True,
        )
    return contests


async def cost_of_a_grant(site: Site, backend: Slots, waiting: int) -> float:
    """In CPU seconds, with the call that follows it, while so many requests of 100 tenants wait."""

    async def keep_asking(number: int, connection: Connection) -> None:
        asked = request(WAYS[FAIR], chat(20, (0.02, 0.03)), f"tenant-{number % 100}")
        while (await connection.ask(asked)).is_ok:
            pass

    connections = await connect(site.addresses, waiting + SLOTS)
    clients = [asyncio.create_task(keep_asking(*client)) for client in enumerate(connections)]
    await asyncio.sleep(4)
    calls, cpu = backend.calls, site.cpu_seconds()
    await asyncio.sleep(8)
    cost = (site.cpu_seconds() - cpu) / (backend.calls - calls)
    assert not any(client.done() for client in clients), "a request was refused"
    for client, connection in zip(clients, connections, strict=True):
        client.cancel()
        connection.hang_up()
    await eventually(lambda: not site.redis.ask("KEYS", "ragweir:queue:*"), seconds=30, every=0.2)
    print(f"A grant with {waiting:,} waiting takes {1e6 * cost:,.0f} µs of CPU", flush=True)
    return cost


async def return_of_slots(site: Site, backend: Slots) -> float:
    """Seconds from the death of the gateway that has every slot, until the other has them."""
    calls = backend.calls
    clients = [await connect([gateway.listen], SLOTS) for gateway in site.gateways]
    for connections, seconds in zip(clients, [2.0, 0.01], strict=True):
        for connection in connections:
            connection.send(request(WAYS[FAIR], chat(20, (seconds, seconds))))
        await asyncio.sleep(0.55)
    assert backend.calls == calls + SLOTS
    os.kill(envoy_of(site.gateways[0]), signal.SIGKILL)
    killed = time.monotonic()
    await eventually(lambda: backend.calls == calls + 2 * SLOTS)
    print(f"A killed gateway's slots were back after {(took := time.monotonic() - killed):.2f} s")
    return took


async def with_a_stand_in(launcher: Launcher, seconds: float) -> dict[str, bool]:
    async with Backend(slots := Slots(SLOTS), keeps_calls=False) as backend:
        site = await Site.start(launcher, backend.address, SLOTS)
        contests = await compare(site, SLOTS, seconds)
        draw(contests, ROOT / "dist/queue.svg")
        few, many = [await cost_of_a_grant(site, slots, waiting) for waiting in (FEW, MANY)]
        fair = contests[FAIR]
        return {
            "the slots are 95% busy": fair.busy() >= 0.95,
            "the quiet tenant waits for one call at most": fair.quiet_wait(0.99) <= fair.longest_call(),
            "tokens are within 10% of the weights": abs(fair.token_ratio() - 1) <= 0.1,
            "a long queue at most doubles a grant's cost": many <= 2 * few,
            "slots are back within a lease": await return_of_slots(site, slots) <= LEASE,
        }


async def with_llama_cpp(launcher: Launcher, seconds: float) -> dict[str, bool]:
    from real_programs.llama_server import chat_server

    with chat_server(slots=REAL_SLOTS) as server:
        site = await Site.start(launcher, server.address, REAL_SLOTS)
        fair = (await compare(site, REAL_SLOTS, seconds))[FAIR]
        return {"the quiet tenant waits for one call at most": fair.quiet_wait(0.99) <= fair.longest_call()}


def main() -> None:
    parser = argparse.ArgumentParser(prog="make bench BENCH=queue", description=__doc__)
    parser.add_argument("--seconds", type=float, default=40, help="of each way's run")
    parser.add_argument("--llama-cpp", action="store_true", help="in place of the stand-in")
    options = parser.parse_args()
    allow_open_files(2 * MANY)
    gc.disable()
    with scratch_launcher(foreground=True) as launcher:
        run = with_llama_cpp if options.llama_cpp else with_a_stand_in
        targets = asyncio.run(run(launcher, options.seconds))
    if missed := [target for target, is_met in targets.items() if not is_met]:
        sys.exit("Not true: " + "; ".join(missed))


main()
