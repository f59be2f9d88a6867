"""Steady requests and purges, which do not slow down when the fleet does."""

import asyncio
import itertools
import random
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Protocol

import aiohttp

from fleet.history import HUNG_AFTER, Exchange, History, Purge, Question, digest

POLICY = Path(__file__).with_name("policy.yaml")
PURGES_PER_SECOND = 3
PROBES = 12
POPULAR = 30
REFETCH_SECONDS = 0.5
# Every probe asks something new.
probe_numbers = itertools.count(-1, -1)


class Addresses(Protocol):
    @property
    def listen(self) -> str: ...
    @property
    def admin(self) -> str: ...


def popular_question() -> Question:
    """Every tenant asks the same few, so that a mix-up between tenants would show."""
    return Question(
        random.choice(["acme", "globex", "{initech}", "tight"]), int(POPULAR * random.random() ** 2)
    )


class Load:
    def __init__(self, history: History, gateways: Sequence[Addresses], http: aiohttp.ClientSession) -> None:
        self.history, self._gateways, self._http = history, gateways, http
        self.begun = 0
        self._keys: dict[Question, str] = {}

    async def ask(self, question: Question, gateway: int, headers: dict[str, str] | None = None) -> Exchange:
        # Gateways on different ports are one site, and the host is part of the key.
        headers = {"host": "rag.test", "x-tenant-id": question.tenant, **(headers or {})}
        url = f"http://{self._gateways[gateway].listen}/v1/ask"
        content = {"question": str(question.number), "kb": question.namespace, "stream": question.streamed}
        self.begun += 1
        started, status, cache_status, body, key = time.monotonic(), None, "", b"", ""
        with suppress(aiohttp.ClientError, TimeoutError):
            async with (
                asyncio.timeout(HUNG_AFTER),
                self._http.post(url, json=content, headers=headers) as reply,
            ):
                body = digest(await reply.read())
                status, cache_status = reply.status, reply.headers.get("cache-status", "")
                key = reply.headers.get("ragweir-key", "")
        exchange = Exchange(question, gateway, started, time.monotonic(), status, cache_status, body, key)
        self.history.exchanges.append(exchange)
        if key and 0 <= question.number < POPULAR:
            self._keys[question] = key
        return exchange

    async def ask_anywhere(self, question: Question) -> None:
        """A few refetch or skip the cache."""
        headers = random.choices(
            [{}, {"cache-control": "no-cache"}, {"cache-control": "no-store"}], [48, 1, 1]
        )
        gateway = random.randrange(len(self._gateways))
        exchange = await self.ask(question, gateway, headers[0])
        if "no-cache" in headers[0].values() and exchange.status == 200:
            await self._confirm_refetch(exchange)

    async def _confirm_refetch(self, refetch: Exchange) -> None:
        """Only a refetch that was stored promises anything. A hit on its answer elsewhere shows that."""
        await asyncio.sleep(REFETCH_SECONDS / 2)
        question = refetch.question
        elsewhere = await self.ask(question, (refetch.gateway + 1) % len(self._gateways))
        if elsewhere.body == refetch.body and elsewhere.ended < refetch.ended + REFETCH_SECONDS:
            in_force = refetch.ended + REFETCH_SECONDS
            replaced = Purge(question.tenant, None, None, refetch.started, in_force, question.number)
            self.history.purges[question.tenant].append(replaced)

    async def purge(self, question: Question) -> None:
        """Purges its key, its document, its namespace or its tenant. One that fails promises nothing."""
        scopes = [(question.document, None), (None, question.namespace), (None, None)]
        document, namespace = random.choices(scopes, [8, 1, 1])[0]
        content: dict[str, object] = {"tenant": question.tenant}
        content |= {"documents": [document]} if document else {"namespace": namespace} if namespace else {}
        number = None
        if question in self._keys and random.random() < 0.3:
            document, namespace, number = None, None, question.number
            content = {"tenant": question.tenant, "keys": [self._keys[question]]}
        url, sent = f"http://{random.choice(self._gateways).admin}/v1/purge", time.monotonic()
        with suppress(aiohttp.ClientError, TimeoutError):
            async with asyncio.timeout(HUNG_AFTER), self._http.post(url, json=content) as reply:
                if reply.status == 200:
                    purge = Purge(question.tenant, document, namespace, sent, time.monotonic(), number)
                    self.history.purges[question.tenant].append(purge)

    async def is_shared(self) -> bool:
        """Whether new answers, enough to touch every shard, each reach the next gateway through Redis."""
        for number in itertools.islice(probe_numbers, PROBES):
            question, count = Question(f"probe-{number % PROBES}", number), len(self._gateways)
            filled = await self.ask(question, number % count)
            if "uri-miss" not in filled.cache_status:
                return False
            if not (await self.ask(question, (number + 1) % count)).from_cache:
                return False
        return True


async def repeat(
    per_second: float, act: Callable[[], Coroutine[None, None, None]], stop: asyncio.Event
) -> None:
    async with asyncio.TaskGroup() as group:
        due = time.monotonic()
        while not stop.is_set():
            group.create_task(act())
            due += 1 / per_second
            await asyncio.sleep(due - time.monotonic())


@asynccontextmanager
async def steady_load(
    history: History,
    gateways: Sequence[Addresses],
    per_second: float,
    choose: Callable[[], Question] = popular_question,
) -> AsyncIterator[Load]:
    """When the block ends, every request has ended."""
    stop = asyncio.Event()
    connector = aiohttp.TCPConnector(limit=0)
    async with aiohttp.ClientSession(connector=connector) as http, asyncio.TaskGroup() as group:
        load = Load(history, gateways, http)
        group.create_task(repeat(per_second, lambda: load.ask_anywhere(choose()), stop))
        group.create_task(repeat(PURGES_PER_SECOND, lambda: load.purge(choose()), stop))
        yield load
        stop.set()
