"""Sums up the replays of each trial."""

from collections import Counter
from statistics import quantiles

from ragweir_bench.similar.scoring import Replay, Score

FIRST_QUESTIONS = 20
Groups = dict[str, list[Replay]]
"""By the name of the trial."""


def total(replays: list[Replay]) -> Score:
    scores = [replay.score("") for replay in replays]
    counts = ((s.questions, s.hits, s.mismatches, s.other_first) for s in scores)
    return Score("", *map(sum, zip(*counts, strict=True)))


def is_within_limit(replays: list[Replay]) -> bool:
    trial = replays[0].trial
    return total(replays).mismatch_rate <= trial.max_mismatch * trial.tolerance


def summary(groups: Groups) -> str:
    rows = ["| Trial | Limit | Hits | Range | Mismatched | Replays over |", "|---" * 6 + "|"]
    for trial, replays in groups.items():
        score, hits = total(replays), [replay.score("").hit_rate for replay in replays]
        over = sum(not is_within_limit([replay]) for replay in replays)
        rows.append(
            f"| {trial} | {replays[0].trial.max_mismatch * 100:g}% | {score.hit_rate:.1%} "
            f"| {min(hits):.1%} to {max(hits):.1%} | {score.mismatch_rate:.2%} | {over} of {len(replays)} |"
        )
    return "\n".join(rows)


def worst_new_topic(replay: Replay, labels: dict[str, str]) -> int:
    """The most mismatches among one new topic's first questions."""
    asked: Counter[str] = Counter()
    wrong: Counter[str] = Counter()
    for place, question in enumerate(replay.trial.questions):
        if (topic := labels[question]) in replay.trial.new_topics:
            asked[topic] += 1
            wrong[topic] += asked[topic] <= FIRST_QUESTIONS and replay.is_mismatch(place)
    return max(wrong.values(), default=0)


def forecast_quartiles(replays: list[Replay]) -> list[float]:
    """Of the forecast of questions until the rule opens over their true number, made half way there."""
    ratios = []
    for forecasts in (replay.questions_to_open for replay in replays):
        opened = forecasts.index(0) if 0 in forecasts else 0
        if opened and (forecast := forecasts[opened // 2]):
            ratios.append(forecast / (opened - opened // 2))
    return quantiles(ratios) if len(ratios) > 3 else []


def remarks(groups: Groups, labels: dict[str, str]) -> str:
    lines = []
    for trial, replays in groups.items():
        if replays[0].trial.new_topics:
            worst = [worst_new_topic(replay, labels) for replay in replays]
            lines.append(f"{trial}: most mismatches in a topic's first {FIRST_QUESTIONS}: {worst}")
        elif quartiles := forecast_quartiles(replays):
            shown = ", ".join(f"{ratio:.1f}" for ratio in quartiles)
            lines.append(f"{trial}: quartiles of questions_to_open over the truth: {shown}")
    return "\n".join(lines)
