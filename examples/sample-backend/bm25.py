"""Okapi BM25 over a handful of texts."""

import math
import re
from collections import Counter
from collections.abc import Sequence

TERM_SATURATION = 1.5
LENGTH_WEIGHT = 0.75
# In a corpus this small, rarity alone cannot tell these from the words that matter.
STOP_WORDS = re.compile("a|an|and|are|be|can|do|does|for|get|how|i|in|is|it|my|of|on|or|the|to|what|with|you")


def words(text: str) -> list[str]:
    return re.findall(r"\w+", text.casefold())


def terms(text: str) -> list[str]:
    return [word.removesuffix("s") for word in words(text) if not STOP_WORDS.fullmatch(word)]


class Index:
    def __init__(self, texts: Sequence[str]) -> None:
        self._counts = [Counter(terms(text)) for text in texts]
        self._mean_length = sum(counts.total() for counts in self._counts) / len(texts)
        holders = Counter(term for counts in self._counts for term in counts)
        self._rarity = {term: math.log(1 + (len(texts) - n + 0.5) / (n + 0.5)) for term, n in holders.items()}

    def search(self, query: str, limit: int) -> list[int]:
        """Positions of the best texts, best first. A text that shares no term is never returned."""
        wanted = set(terms(query))
        scores = {position: self._score(counts, wanted) for position, counts in enumerate(self._counts)}
        return sorted((position for position in scores if scores[position]), key=lambda p: -scores[p])[:limit]

    def _score(self, counts: Counter[str], wanted: set[str]) -> float:
        damping = TERM_SATURATION * (1 - LENGTH_WEIGHT + LENGTH_WEIGHT * counts.total() / self._mean_length)
        return math.fsum(
            self._rarity[term] * counts[term] * (TERM_SATURATION + 1) / (counts[term] + damping)
            for term in wanted & counts.keys()
        )
