"""What the backend said, what clients got and what was purged, and the promises that those must keep."""

import hashlib
import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from enum import Enum

# Twice the lease, which is how long a request may rightly wait for a filler that has died.
HUNG_AFTER = 6.0


@dataclass(frozen=True, slots=True)
class Question:
    tenant: str
    number: int

    @property
    def document(self) -> str:
        return f"doc-{self.number % 6}"

    @property
    def namespace(self) -> str:
        return f"kb-{self.number % 2}"

    @property
    def streamed(self) -> bool:
        return self.number % 5 == 0


@dataclass(frozen=True, slots=True)
class Answer:
    question: Question
    began: float
    """When the backend read its documents."""


@dataclass(frozen=True, slots=True)
class Exchange:
    question: Question
    gateway: int
    started: float
    ended: float
    status: int | None
    """None if no whole reply came."""
    cache_status: str = ""
    body: bytes = b""
    """A digest."""
    key: str = ""

    @property
    def from_cache(self) -> bool:
        return "; hit" in self.cache_status or "; collapsed" in self.cache_status


@dataclass(frozen=True, slots=True)
class Purge:
    """One that was answered with 200."""

    tenant: str
    document: str | None
    namespace: str | None
    sent: float
    returned: float
    number: int | None = None
    """For a purge by key, and for a refetch, which is in force half a second after its reply."""

    def forbids(self, answer: Answer, exchange: Exchange) -> bool:
        question = answer.question
        covers = self.document in (None, question.document) and self.namespace in (None, question.namespace)
        return (
            covers
            and self.number in (None, question.number)
            and answer.began < self.sent
            and self.returned < exchange.started
        )


@dataclass
class Period:
    start: float
    end: float = math.inf

    def overlaps(self, exchange: Exchange) -> bool:
        return self.start <= exchange.ended and exchange.started <= self.end


class Breach(Enum):
    WRONG = "wrong or cross-tenant answers"
    PURGED = "purged answers outside the edges"
    HUNG = "hung requests"
    FAILED = "failed requests"
    BROKEN_STREAM = "live streams that broke visibly during a fault"
    AT_AN_EDGE = "purged answers while a deposed primary was in reach"


def digest(body: bytes) -> bytes:
    return hashlib.sha256(body).digest()


@dataclass
class History:
    """All times are from one monotonic clock."""

    answers: dict[bytes, Answer] = field(default_factory=dict)
    """By digest. No two are alike."""
    exchanges: list[Exchange] = field(default_factory=list)
    purges: dict[str, list[Purge]] = field(default_factory=lambda: defaultdict(list))
    """By tenant."""
    down: dict[int, list[Period]] = field(default_factory=lambda: defaultdict(list))
    """By gateway: when its Envoy was dead or frozen, and so could answer nobody."""
    deposed: list[Period] = field(default_factory=list)
    """When bridges could reach a deposed primary: the edge of the purge promise."""
    faults: list[Period] = field(default_factory=list)

    model: str = "first"
    """What the backend calls itself now, which tells one stretch of usage from another."""
    tokens: Counter[str] = field(default_factory=Counter)
    """The backend's own tally, by model."""

    def breaches(self) -> dict[Breach, list[Exchange]]:
        found: dict[Breach, list[Exchange]] = {breach: [] for breach in Breach}
        for exchange in self.exchanges:
            if breach := self.judge(exchange):
                found[breach].append(exchange)
        return found

    def judge(self, exchange: Exchange) -> Breach | None:
        if exchange.status == 200:
            answer = self.answers.get(exchange.body)
            if answer is None or answer.question != exchange.question:
                return Breach.WRONG
            if any(purge.forbids(answer, exchange) for purge in self.purges.get(answer.question.tenant, ())):
                at_an_edge = any(period.overlaps(exchange) for period in self.deposed)
                return Breach.AT_AN_EDGE if at_an_edge else Breach.PURGED
        if any(period.overlaps(exchange) for period in self.down.get(exchange.gateway, ())):
            return None
        if exchange.ended - exchange.started >= HUNG_AFTER:
            return Breach.HUNG
        if exchange.status in (200, 429):
            return None
        is_broken_stream = exchange.question.streamed and exchange.status in (None, 502)
        is_excused = is_broken_stream and any(period.overlaps(exchange) for period in self.faults)
        return Breach.BROKEN_STREAM if is_excused else Breach.FAILED
