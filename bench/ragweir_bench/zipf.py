"""`make bench BENCH=zipf`: what a cache that starts empty saves, if questions follow Zipf's law.

That law is an assumption, and no measurement of real questions. Both caches start empty, and nothing
expires. No exact cache can make fewer backend calls than there are distinct questions.
"""

import random
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ragweir_bench import envoy
from ragweir_bench.checks import Expected, Invalid, total
from ragweir_bench.lab import Lab
from ragweir_bench.measure import CONNECTIONS, Row, start
from ragweir_bench.report import publish, table
from ragweir_bench.traffic import ANSWER_TOKENS, Traffic, chat, request

EXPONENTS = (0.6, 0.8, 1.0, 1.2)
HIT_OR_MISS = Expected(each=("status.2xx", "outcome."), free=("backend", "redis.stored"))


@dataclass(frozen=True)
class Saving:
    exponent: float
    requests: int
    distinct: int
    """No exact cache can make fewer backend calls."""
    local_hits: int
    redis_hits: int
    collapsed: int
    backend_calls: int
    tokens_saved: int

    @property
    def served(self) -> int:
        return self.local_hits + self.redis_hits + self.collapsed

    def check(self) -> None:
        adds_up = self.served + self.backend_calls == self.requests
        if (
            not adds_up
            or self.backend_calls < self.distinct
            or self.tokens_saved != self.served * ANSWER_TOKENS
        ):
            raise Invalid(f"the filter's counts and the backend's disagree: {self}")

    def cells(self) -> list[str]:
        shares = (self.served, self.local_hits, self.redis_hits, self.collapsed)
        counts = (self.backend_calls, self.distinct, self.tokens_saved)
        return [
            f"{self.exponent}",
            *(f"{n / self.requests:.1%}" for n in shares),
            *(f"{n:,}" for n in counts),
        ]


def replay(lab: Lab, exponent: float, questions: int, requests: int) -> Saving:
    ranks = range(1, questions + 1)
    asked = random.Random(0).choices(ranks, [rank**-exponent for rank in ranks], k=requests)
    built = {rank: request(chat(rank)) for rank in set(asked)}
    name = f"zipf-{exponent}"
    (running,) = start(
        lab, {name: Row(name, envoy.ragweir, lambda: Traffic([built[n] for n in asked]), HIT_OR_MISS)}
    )

    before = running.subject.counters()
    counted = running.checked(running.wrk.send_exactly(requests, CONNECTIONS), before, abandoned=0)
    saving = Saving(
        exponent,
        requests,
        distinct=len(built),
        local_hits=counted["outcome.hit.reason.local"],
        redis_hits=counted["outcome.hit.reason.redis"],
        collapsed=total(counted, "outcome.collapsed"),
        backend_calls=counted["backend"],
        tokens_saved=counted["event.tokens-saved"],
    )
    saving.check()
    return saving


def run(lab: Lab, exponents: Sequence[float], questions: int, requests: int, out: Path) -> None:
    savings = []
    for exponent in exponents:
        with lab.apart() as apart:
            savings.append(replay(apart, exponent, questions, requests))
        print(f"exponent {exponent}: {savings[-1].backend_calls:,} backend calls", file=sys.stderr)
    heading = (
        f"Assumed traffic: {requests:,} requests drawn from {questions:,} questions, "
        f"at {ANSWER_TOKENS} tokens for each answer."
    )
    head = ["Exponent", "Hit rate", "Local", "Redis", "Collapsed"]
    head += ["Backend calls", "Distinct questions", "Tokens saved"]
    paragraphs = [heading, table(head, [saving.cells() for saving in savings])]
    publish(out, "zipf", paragraphs, {"questions": questions, "savings": savings})
