"""Sends a request more than once, and checks the replies and the charge for them all."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from .gateway import Gateway
from .report import Report

CROWD = 8


@dataclass(frozen=True)
class Reply:
    cache_status: str
    parts: list[Any]
    """What the client parsed: a stream's events, or the one answer."""
    usage: int = 0
    """The tokens that the answer says it took."""

    @property
    def is_hit(self) -> bool:
        # A quick repeat may arrive while the answer is being stored, and then waits for it.
        return "; hit" in self.cache_status or self.has_waited

    @property
    def has_waited(self) -> bool:
        return "; collapsed" in self.cache_status

    @property
    def outcome(self) -> str:
        return "hit" if self.is_hit else "no hit"


Call = Callable[[], Reply]


@dataclass(frozen=True)
class Repeats:
    report: Report
    gateway: Gateway
    meter: Callable[[], int] | None = None
    """The model's use so far, where its server keeps a record. Otherwise the replies tell."""

    def cached(
        self,
        request: str,
        call: Call,
        within: float = 0,
        repeated: Callable[[Any], object] = lambda part: part,
    ) -> Reply:
        """Returns the hit. `repeated` picks what a hit repeats, which for embeddings is only the vectors."""
        (miss, hit), used, charged = self.measure(lambda: [call(), call()])
        self.report.expect(
            not miss.is_hit and hit.is_hit, f"{request} misses, then hits ({hit.cache_status})"
        )
        first, second = (list(map(repeated, reply.parts)) for reply in (miss, hit))
        self.report.expect(first == second, f"{request} gives the client the same answer twice")
        self.report.charge(request, hit.outcome, used, charged, within)
        return hit

    def uncached(self, request: str, call: Call, within: float = 0) -> None:
        (_, second), used, charged = self.measure(lambda: [call(), call()])
        self.report.expect(not second.is_hit, f"{request} is not cached")
        self.report.charge(request, second.outcome, used, charged, within)

    def free(self, request: str, call: Call) -> Reply:
        """A call for which the model generates nothing must be neither stored nor charged."""
        (_, second), used, charged = self.measure(lambda: [call(), call()])
        self.report.expect(not second.is_hit, f"{request} is not cached")
        self.report.no_charge(request, second.outcome, used, charged)
        return second

    def crowded(self, request: str, call: Call, within: float = 0) -> Reply:
        """Identical callers at once must share one answer, and pay for one."""
        request = f"{request}, {CROWD} at once"
        with ThreadPoolExecutor(CROWD) as pool:
            replies, used, charged = self.measure(lambda: list(pool.map(lambda _: call(), range(CROWD))))
        hits, first = sum(reply.is_hit for reply in replies), replies[0]
        self.report.expect(hits == CROWD - 1, f"{request} makes one backend call ({CROWD - hits})")
        self.report.expect(any(reply.has_waited for reply in replies), f"{request} has callers that wait")
        self.report.expect(all(each.parts == first.parts for each in replies), f"{request} has one answer")
        self.report.charge(request, f"{hits} hits", used, charged, within)
        return first

    def measure(self, send: Callable[[], list[Reply]]) -> tuple[list[Reply], int, int]:
        """The replies, and the tokens used and charged for them together."""
        used, charged = self.meter() if self.meter else 0, self.gateway.charged()
        replies = send()
        used = self.meter() - used if self.meter else sum(each.usage for each in replies if not each.is_hit)
        return replies, used, self.gateway.charged() - charged
