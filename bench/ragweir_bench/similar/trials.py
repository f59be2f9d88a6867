"""Which questions a replay asks, and in what order."""

import random
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

WHOLE_SET = "whole set"
SMALL_SIZES = (500, 1000, 2000)
HELD_OUT_SHARE = 0.2
# A sudden change may pass the limit until checks notice, but by no more than this.
SURPRISE_TOLERANCE = 1.5


@dataclass(frozen=True)
class Trial:
    name: str
    questions: list[str]
    max_mismatch: float
    """A share, which the policy gets unless --max-mismatch names another."""
    scored_from: int = 0
    tolerance: float = 1
    new_topics: frozenset[str] = frozenset()


def whole(questions: list[str], _labels: dict[str, str], _chance: random.Random) -> list[Trial]:
    return [Trial(WHOLE_SET, questions, 0.01)]


def small(questions: list[str], labels: dict[str, str], chance: random.Random) -> list[Trial]:
    """Tenants whose nth topic is asked 1/n as often as their first, until its questions run out."""
    sizes = Counter(labels[question] for question in questions)
    trials = []
    for size in sorted({min(size, len(questions)) for size in SMALL_SIZES}):
        rank = {topic: n for n, topic in enumerate(chance.sample(sorted(sizes), len(sizes)), 1)}
        # The first to arrive are a weighted sample without repeats.
        arrival = {q: chance.expovariate(1 / rank[labels[q]] / sizes[labels[q]]) for q in questions}
        drawn = sorted(questions, key=arrival.__getitem__)[:size]
        trials.append(Trial(f"tenant of {size:,}", chance.sample(drawn, size), 0.05))
    return trials


def new_topics(questions: list[str], labels: dict[str, str], chance: random.Random) -> list[Trial]:
    """All questions of a fifth of the topics come in the second half, which alone is scored."""
    topics = sorted({labels[question] for question in questions})
    new = frozenset(chance.sample(topics, max(1, int(len(topics) * HELD_OUT_SHARE))))
    first = [question for question in questions if labels[question] not in new][: len(questions) // 2]
    rest = sorted(set(questions) - set(first))
    order = first + chance.sample(rest, len(rest))
    return [Trial(f"after {len(new)} new topics", order, 0.01, len(first), SURPRISE_TOLERANCE, new)]


TRIALS: dict[str, Callable[[list[str], dict[str, str], random.Random], list[Trial]]] = {
    "whole": whole,
    "small": small,
    "new-topics": new_topics,
}
