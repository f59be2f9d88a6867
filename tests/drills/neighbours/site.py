"""The running parts that a load is sent to, and what they tell of themselves."""

import asyncio
import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol
from urllib.parse import quote

from rig.backend import Answer, Answering, Call
from rig.bare import Reply, connect
from rig.processes import Launcher, Process
from rig.relay import Relay
from rig.servers import Server
from rig.waiting import eventually, fetch

PATIENCE = 60
"""Seconds. It ends a run that is stuck, and judges no speed."""


class Gateway(Protocol):
    listen: str
    admin: str
    envoy_admin: str
    process: Process


class Tenants:
    """Tells the backend how to answer each tenant, and counts their calls."""

    def __init__(self) -> None:
        self.calls: Counter[str] = Counter()
        self._answers: dict[str, Answering] = {}
        self._numbers = itertools.count(1)

    def new(self, kind: str, answer: Answering | None = None) -> str:
        name = f"{kind}-{next(self._numbers)}"
        self._answers[name] = answer or Answer()
        return name

    def answer(self, call: Call) -> Answer:
        tenant = call.headers["x-tenant-id"]
        self.calls[tenant] += 1
        answer = self._answers[tenant]
        return answer(call) if callable(answer) else answer


async def ask_all(address: str, requests: Sequence[bytes], connections: int = 8) -> list[Reply]:
    """Each connection takes the next request when it is free."""
    unsent, replies = iter(enumerate(requests)), {}

    async def ask_in_turn() -> None:
        [connection] = await connect([address], 1)
        try:
            for place, request in unsent:
                replies[place] = await connection.ask(request)
        finally:
            connection.hang_up()

    await asyncio.gather(*(ask_in_turn() for _ in range(connections)))
    return [replies[place] for place in range(len(requests))]


async def numbers_at(url: str, separator: str) -> dict[str, float]:
    lines = (await asyncio.to_thread(fetch, url)).splitlines()
    pairs = (line.rpartition(separator) for line in lines if not line.startswith("#"))
    return {name: float(value) for name, _, value in pairs if value.replace(".", "", 1).isdecimal()}


@dataclass
class Site:
    gateway: Gateway
    """Has one worker, and gets the load."""
    stocker: Gateway
    """Shares its Redis. What it stores is not in the other's local cache."""
    tenants: Tenants
    redis: Server
    relay: Relay | None
    """Between `gateway` and Redis, for a load that needs one."""
    launcher: Launcher

    async def ask(self, requests: Sequence[bytes], connections: int = 8) -> list[Reply]:
        return await ask_all(self.gateway.listen, requests, connections)

    async def stock(self, requests: Sequence[bytes]) -> None:
        """Returns once Redis has an answer to each."""

        async def all_hit() -> bool:
            return all(reply.is_fresh_hit for reply in await ask_all(self.stocker.listen, requests))

        await eventually(all_hit, PATIENCE)

    async def statistics(self, pattern: str) -> dict[str, float]:
        return await numbers_at(f"http://{self.gateway.envoy_admin}/stats?filter={quote(pattern)}", ": ")

    async def total(self, pattern: str) -> int:
        """Of Envoy's statistics whose names match."""
        return int(sum((await self.statistics(pattern)).values()))

    async def open_requests(self) -> int:
        return await self.total(r"^http\.gateway\.downstream_rq_active$")

    async def bridge_metrics(self) -> dict[str, float]:
        return await numbers_at(f"http://{self.gateway.admin}/metrics", " ")

    def redis_figure(self, name: str) -> int:
        return int(self.redis.fields("INFO")[name])
