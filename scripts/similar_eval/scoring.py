"""Counts hits and mismatches, and works out what fixed thresholds would have served."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

THRESHOLDS = (0.80, 0.85, 0.90, 0.93, 0.95, 0.97)

Documents = list[str]


@dataclass
class Score:
    rule: str
    questions: int
    hits: int = 0
    mismatches: int = 0
    other_first: int = 0
    """Hits whose best document is not the backend's: a stricter test than the gateway's own."""

    def add_hit(self, served: Documents, due: Documents) -> None:
        shared = len(set(served) & set(due))
        self.hits += 1
        self.mismatches += 2 * shared <= max(len(served), len(due))
        self.other_first += served[:1] != due[:1]

    @property
    def hit_rate(self) -> float:
        return self.hits / self.questions

    @property
    def mismatch_rate(self) -> float:
        return self.mismatches / max(self.hits, 1)


def fixed_thresholds(vectors: NDArray[np.float32], due: list[Documents]) -> list[Score]:
    """Each is a cache that starts empty, serves its nearest question, and stores its misses."""
    scores = [Score(f"cosine ≥ {threshold:.2f}", len(due)) for threshold in THRESHOLDS]
    stored = np.zeros((len(THRESHOLDS), len(due)), dtype=bool)
    for row, vector in enumerate(vectors):
        cosines = vectors[: row + 1] @ vector
        for threshold, score, kept in zip(THRESHOLDS, scores, stored, strict=True):
            among_stored = cosines * kept[: row + 1]
            nearest = int(among_stored.argmax())
            if among_stored[nearest] >= threshold:
                score.add_hit(due[nearest], due[row])
            else:
                kept[row] = True
    return scores


def table(scores: list[Score]) -> str:
    rows = (
        f"| {s.rule} | {s.hit_rate:.1%} | {s.mismatch_rate:.2%} ({s.mismatches} of {s.hits}) "
        f"| {s.other_first / max(s.hits, 1):.2%} |"
        for s in scores
    )
    return "\n".join(["| Rule | Hits | Mismatched | Other first document |", "|---|---|---|---|", *rows])
