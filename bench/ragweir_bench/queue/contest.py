"""A flooding tenant, one with long prompts and a quiet one contend for the slots."""

import asyncio
import json
import random
import re
import time
from dataclasses import dataclass, field

from rig.bare import Connection, connect, request

from .site import Site, chat

FAIR = "Fair queue"
WAYS = {
    FAIR: "/v1/chat/completions",
    "Refuse and retry": "/chat/completions",
    "First come, first served": "/v1/completions",
}
WEIGHTS = {"flood": 1, "long": 2}
WARM_UP = 2


@dataclass(frozen=True)
class Served:
    tenant: str
    began: float
    ended: float
    waited: float
    """From its first try to its answer, less the backend's own time."""
    tokens: int


@dataclass
class Contest:
    slots: int
    path: str
    start: float
    end: float
    served: list[Served] = field(default_factory=list)

    @classmethod
    async def run(cls, site: Site, way: str, slots: int, seconds: float) -> "Contest":
        start = time.monotonic() + WARM_UP
        contest = cls(slots, WAYS[way], start, start + seconds)
        # Each with the words in its prompts, and its mean pause in seconds.
        clients = [("flood", 20, 0.0)] * 8 * slots + [("long", 130, 0.0)] * 2 * slots + [("quiet", 20, 0.3)]
        connections = await connect(site.addresses, len(clients))
        await asyncio.gather(
            *(contest.ask(one, *client) for one, client in zip(connections, clients, strict=True))
        )
        return contest

    async def ask(self, connection: Connection, tenant: str, words: int, pause: float) -> None:
        while (sent := time.monotonic()) < self.end:
            asked = request(self.path, chat(words), tenant)
            # As the official clients do, except that it never gives up.
            while (reply := await connection.ask(asked)).status == 429:
                await asyncio.sleep(int(re.findall(rb"retry-after-ms: (\d+)", reply.head)[0]) / 1000)
            answer, ended = json.loads(reply.body), time.monotonic()
            took = (answer["timings"]["prompt_ms"] + answer["timings"]["predicted_ms"]) / 1000
            tokens = answer["usage"]["total_tokens"]
            self.served.append(Served(tenant, ended - took, ended, ended - sent - took, tokens))
            await asyncio.sleep(random.uniform(0, 2 * pause))
        connection.hang_up()

    def busy(self) -> float:
        spans = (min(call.ended, self.end) - max(call.began, self.start) for call in self.served)
        return sum(span for span in spans if span > 0) / (self.slots * (self.end - self.start))

    def quiet_waits(self) -> list[float]:
        return sorted(
            call.waited for call in self.served if call.tenant == "quiet" and call.began > self.start
        )

    def quiet_wait(self, quantile: float) -> float:
        return (waits := self.quiet_waits())[int(quantile * len(waits))]

    def longest_call(self) -> float:
        return max(call.ended - call.began for call in self.served)

    def tokens(self, tenant: str) -> int:
        return sum(c.tokens for c in self.served if c.tenant == tenant and self.start < c.began < self.end)

    def token_ratio(self) -> float:
        """1 if the two tenants with a backlog got tokens as their weights say."""
        long, flood = (self.tokens(tenant) / WEIGHTS[tenant] for tenant in ("long", "flood"))
        return long / flood
