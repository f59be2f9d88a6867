"""One tenant's view of a gateway, so that many tests can share that gateway."""

import asyncio
import itertools

from rig.backend import Answer
from rig.waiting import eventually

_numbers = itertools.count(1)


def route(name, *, cache=(), **fields):
    """A route on /NAME. `cache=None` leaves caching out."""
    if cache is not None:
        fields["cache"] = {"ttl": "5m", "share": "tenant", "jitter": "0%", **dict(cache)}
    return {"name": name, "match": {"path": f"/{name}"}, **fields}


def new_tenant():
    return f"tenant-{next(_numbers)}"


class Tenant:
    def __init__(self, gateway, name):
        self.gateway, self.name = gateway, name

    async def ask(self, route, body="What is a weir?", **options):
        return await self.gateway.ask(body, path=f"/{route}", tenant=self.name, **options)

    def start(self, *arguments, **options):
        """Asks without waiting. Cancelling the task hangs up."""
        return asyncio.create_task(self.ask(*arguments, **options))

    def stream(self, route, body, headers=()):
        """The response as it arrives. Leaving the `async with` block early hangs up."""
        headers = {"host": self.gateway.host, "x-tenant-id": self.name, **dict(headers)}
        url = f"http://{self.gateway.listen}/{route}"
        return self.gateway.http.stream("POST", url, json=body, headers=headers)

    async def until(self, outcome, *arguments, **options):
        """Asks until the reply has that outcome."""

        async def has_outcome():
            reply = await self.ask(*arguments, **options)
            return reply.outcome == outcome and reply

        return await eventually(has_outcome)

    async def counted(self, counter, least=1):
        """Waits for one of the filter's counters, which all of the gateway's tenants share."""

        async def reached():
            return (await self.gateway.counters()).get(counter, 0) >= least

        await eventually(reached)


BUDGET = 100_000
TOKEN_LIMIT = {"llm_tokens": "1/day", "burst": BUDGET}
"""Too slow to refill during a test, so its level shows every charge."""
BALANCE = route("balance", limits=["tokens"], answer={"llm_tokens": ["/usage/total_tokens"]})


class Account(Tenant):
    """For a policy with the route BALANCE, and TOKEN_LIMIT as its limit `tokens`."""

    async def open(self, backend):
        """Caches an answer that cost nothing. Hits on it then tell the bucket's level."""
        # It takes several calls while a bridge is coming back, and each must be free.
        usual, backend.default = backend.default, Answer({"usage": {"total_tokens": 0}})
        await self.until("hit", "balance")
        backend.default = usual
        return self

    async def spent(self):
        return BUDGET - int((await self.ask("balance")).headers["x-ratelimit-remaining-tokens"])

    async def settles_at(self, least, most=None):
        """Waits until the tenant's bucket is down by so many tokens."""
        seen = []

        async def settled():
            seen.append(await self.spent())
            return least <= seen[-1] <= (most or least)

        try:
            await eventually(settled, seconds=8)
        except AssertionError:
            raise AssertionError(f"{seen[-1]} tokens are charged, not {least} to {most or least}") from None
        return seen[-1]
