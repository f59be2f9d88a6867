"""Clients that leave before the backend has said what their calls used."""

import asyncio
import itertools
import json
from dataclasses import dataclass
from enum import StrEnum
from functools import partial

from rig.backend import Answer, Call
from rig.bare import Connection, connect, head
from rig.waiting import eventually

from neighbours.loads.stalls import LATE
from neighbours.policy import amount
from neighbours.site import PATIENCE, Site
from neighbours.trial import Load, Trial

ATTEMPTS = 8
WORD = "weir "
"""One token for the backend, and slightly more by ragweir's estimate."""
OUTPUT, CONTEXT = 100, 8000
LIMIT = amount("daily", "llm_tokens")


class Leaves(StrEnum):
    BEFORE_THE_ANSWER = "before a plain answer"
    WITHIN_THE_ANSWER = "within a plain answer"
    BEFORE_THE_STREAM = "before a stream"
    AT_THE_FIRST_EVENT = "at the first event"
    AT_FINISH_REASON = "at finish_reason"


@dataclass(frozen=True)
class Pattern:
    words: int
    chunked: bool
    late: bool
    leaves: Leaves

    def __str__(self) -> str:
        body = f"{'late ' * self.late}{'chunked ' * self.chunked}body of {self.words:,} words"
        return f"a {body}, leaving {self.leaves}"


def event(finish_reason: str | None, **delta: str) -> bytes:
    choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
    return b"data: %s\n\n" % json.dumps({"object": "chat.completion.chunk", "choices": [choice]}).encode()


class Leaver:
    """A tenant that makes one call after another in its pattern, and the backend's side of those calls."""

    def __init__(self, site: Site, path: str, pattern: Pattern, context: int, over: asyncio.Event) -> None:
        self._site, self._path, self.pattern, self._over = site, path, pattern, over
        self.tenant = site.tenants.new("noisy", self._answer)
        self._called = asyncio.Event()
        generated = 1 if pattern.leaves is Leaves.AT_THE_FIRST_EVENT else OUTPUT
        self.cost = pattern.words + context + generated

    @property
    def used(self) -> int:
        return self.cost * self._site.tenants.calls[self.tenant]

    def _answer(self, _: Call) -> Answer:
        """Stops where the client will leave, which is always before the usage."""
        self._called.set()
        match self.pattern.leaves:
            case Leaves.BEFORE_THE_ANSWER | Leaves.BEFORE_THE_STREAM:
                return Answer(gate=self._over)
            case Leaves.WITHIN_THE_ANSWER:
                start = '{"choices": [{"index": 0, "message": {"content": "' + WORD * OUTPUT
                return Answer(
                    chunks=[start.encode(), self._over], headers={"content-type": "application/json"}
                )
            case Leaves.AT_THE_FIRST_EVENT:
                return Answer(chunks=[event(None, content=WORD), self._over])
            case Leaves.AT_FINISH_REASON:
                return Answer(chunks=[event(None, content=WORD * OUTPUT), event("stop"), self._over])

    def _request(self, number: int) -> tuple[bytes, bytes]:
        streams = self.pattern.leaves not in (Leaves.BEFORE_THE_ANSWER, Leaves.WITHIN_THE_ANSWER)
        message = {"role": "user", "content": f"{number} {WORD * self.pattern.words}"}
        content = {"model": "m", "messages": [message], "stream": streams, "max_tokens": OUTPUT}
        body = json.dumps(content).encode()
        if not self.pattern.chunked:
            return head(self._path, self.tenant, {"content-length": len(body)}), body
        chunks = b"%x\r\n%s\r\n0\r\n\r\n" % (len(body), body)
        return head(self._path, self.tenant, {"transfer-encoding": "chunked"}), chunks

    async def run(self) -> None:
        connections = await connect([self._site.gateway.listen], ATTEMPTS)
        attempts = [(connection, *self._request(n)) for n, connection in enumerate(connections)]
        if self.pattern.late:
            for connection, headers, _ in attempts:
                connection.send(headers)
            await asyncio.sleep(LATE)
        for connection, headers, body in attempts:
            self._called.clear()
            connection.send(body if self.pattern.late else headers + body)
            await self._until_it_leaves(connection)
            connection.writer.transport.abort()

    async def _until_it_leaves(self, connection: Connection) -> None:
        response = asyncio.create_task(connection.reader.readuntil(b"\r\n\r\n"))
        if self.pattern.leaves in (Leaves.BEFORE_THE_ANSWER, Leaves.BEFORE_THE_STREAM):
            called = asyncio.create_task(self._called.wait())
            _, pending = await asyncio.wait([response, called], return_when=asyncio.FIRST_COMPLETED)
            for task in pending:
                task.cancel()
            if response.done():
                response.exception()
            return
        try:
            if (await response).startswith(b"HTTP/1.1 200"):
                at_the_end = self.pattern.leaves is Leaves.AT_FINISH_REASON
                await connection.reader.readuntil(b'"stop"' if at_the_end else WORD.encode())
        except ConnectionError:
            # Envoy resets an upload that was refused before its end.
            pass


def patterns(*sizes: int) -> list[Pattern]:
    return [Pattern(*kind) for kind in itertools.product(sizes, (False, True), (False, True), Leaves)]


async def charges(site: Site, leavers: list[Leaver]) -> list[int]:
    """Once every call has ended, and the filter has told the bridge of all that it has counted."""

    async def reported() -> list[int] | None:
        if await site.open_requests():
            return None
        counted = await site.total(r"^wasmcustom\.ragweir\.route\.chat.*\.tokens-charged$")
        metrics = await site.bridge_metrics()
        name = 'ragweir_bridge_llm_tokens_charged_total{{tenant="{}"}}'
        each = [int(metrics.get(name.format(leaver.tenant), 0)) for leaver in leavers]
        return each if sum(each) == counted else None

    return list(await eventually(reported, PATIENCE, every=0.1))


async def hang_ups(path: str, kinds: list[Pattern], context: int, trial: Trial) -> None:
    over = asyncio.Event()
    leavers = [Leaver(trial.site, path, pattern, context, over) for pattern in kinds]
    try:
        async with trial.beside(), asyncio.timeout(PATIENCE):
            await asyncio.gather(*(leaver.run() for leaver in leavers))
        charged = dict(zip(leavers, await charges(trial.site, leavers), strict=True))
    finally:
        over.set()
    used = sum(leaver.used for leaver in leavers)
    trial.note(
        f"{len(leavers)} patterns, a tenant each: {used:,} tokens used, {sum(charged.values()):,} charged"
    )
    worst = max(leavers, key=lambda leaver: leaver.used / (LIMIT + leaver.cost))
    trial.note(
        f"nearest its bound, {worst.pattern}: {worst.used:,} used, {charged[worst]:,} charged,"
        f" against a limit of {LIMIT:,} and one call of {worst.cost:,}"
    )
    trial.expect(all(leaver.used for leaver in leavers), "every pattern reaches the backend")
    beyond = [str(leaver.pattern) for leaver in leavers if leaver.used > LIMIT + leaver.cost]
    promise = "no pattern uses more than the limit and one call"
    trial.expect(not beyond, f"{promise} ({len(beyond)} did, such as {'; '.join(beyond[:3])})")


# The longer prompt is over `max_body`.
LONG_PROMPTS, SHORT_PROMPTS = patterns(8000, 110_000), patterns(20)
WITH_CONTEXT = {
    "name": "chat-with-context",
    "match": {"path": "/rag"},
    "api": "openai-chat",
    "limits": ["daily"],
    "context_tokens": CONTEXT,
    "cache": {"ttl": "10m", "share": "tenant"},
}
LOADS = [
    Load(
        "hang-ups",
        "Clients send long prompts, and leave before the usage",
        partial(hang_ups, "/chat", LONG_PROMPTS, 0),
        len(LONG_PROMPTS) * ATTEMPTS,
    ),
    Load(
        "hang-ups-context",
        "The backend adds 8,000 tokens of context, and clients leave before the usage",
        partial(hang_ups, "/rag", SHORT_PROMPTS, CONTEXT),
        len(SHORT_PROMPTS) * ATTEMPTS,
        {"routes": [WITH_CONTEXT]},
    ),
]
