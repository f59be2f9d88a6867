"""Counts hits and mismatches, and works out what fixed thresholds would have served."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from ragweir_bench.similar.trials import Trial

THRESHOLDS = (0.80, 0.85, 0.90, 0.93, 0.95, 0.97)

Documents = list[str]


def agree(served: Documents, due: Documents) -> bool:
    return 2 * len(set(served) & set(due)) > max(len(served), len(due))


@dataclass
class Score:
    rule: str
    questions: int
    hits: int = 0
    mismatches: int = 0
    other_first: int = 0
    """Hits whose best document is not the backend's: a stricter test than the gateway's own."""

    def add_hit(self, served: Documents, due: Documents) -> None:
        self.hits += 1
        self.mismatches += not agree(served, due)
        self.other_first += served[:1] != due[:1]

    @property
    def hit_rate(self) -> float:
        return self.hits / max(self.questions, 1)

    @property
    def mismatch_rate(self) -> float:
        return self.mismatches / max(self.hits, 1)


@dataclass
class Replay:
    """Each list has an item for each of the trial's questions."""

    trial: Trial
    served: list[Documents | None] = field(default_factory=list)
    """The documents of a hit."""
    due: list[Documents] = field(default_factory=list)
    questions_to_open: list[int | None] = field(default_factory=list)
    """Only an offline replay has these."""

    def is_mismatch(self, place: int) -> bool:
        served = self.served[place]
        return served is not None and not agree(served, self.due[place])

    def score(self, rule: str) -> Score:
        scored = list(zip(self.served, self.due, strict=True))[self.trial.scored_from :]
        score = Score(rule, len(scored))
        for served, due in scored:
            if served is not None:
                score.add_hit(served, due)
        return score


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
