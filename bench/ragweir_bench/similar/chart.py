"""Draws hits against mismatches as an SVG."""

import math
from html import escape

from ragweir_bench.similar.scoring import Score

LEFT, RIGHT, TOP, BOTTOM = 60, 620, 40, 330
GREY, BLUE, RED = "#57606a", "#0969da", "#cf222e"


def chart(title: str, fixed: list[Score], replays: list[Score], limit: float) -> str:
    worst = max(limit, *(score.mismatch_rate for score in fixed + replays))
    step = math.ceil(worst * 100 / 8) / 100
    widest = step * (math.floor(worst / step) + 1)

    def x(mismatch_rate: float) -> int:
        return round(LEFT + (RIGHT - LEFT) * mismatch_rate / widest)

    def y(hit_rate: float) -> int:
        return round(BOTTOM - (BOTTOM - TOP) * hit_rate)

    def text(at_x: int, at_y: int, words: str, anchor: str = "middle", colour: str = GREY) -> str:
        return f'<text x="{at_x}" y="{at_y}" text-anchor="{anchor}" fill="{colour}">{escape(words)}</text>'

    def dot(score: Score, colour: str) -> str:
        return f'<circle cx="{x(score.mismatch_rate)}" cy="{y(score.hit_rate)}" r="4" fill="{colour}"/>'

    parts = ['<rect width="660" height="380" fill="white"/>', text(340, 20, title)]
    for rate in (tick / 5 for tick in range(6)):
        parts.append(f'<path d="M{LEFT} {y(rate)}H{RIGHT}" stroke="#d8dee4"/>')
        parts.append(text(LEFT - 8, y(rate) + 4, f"{rate:.0%}", "end"))
    for rate in (tick * step for tick in range(round(widest / step) + 1)):
        parts.append(text(x(rate), BOTTOM + 18, f"{rate:.0%}"))
    parts += [text(LEFT - 8, TOP - 16, "Hits", "end"), text(340, BOTTOM + 40, "Mismatched, of hits")]
    parts.append(f'<path d="M{x(limit)} {TOP}V{BOTTOM}" stroke="{RED}" stroke-dasharray="4"/>')
    parts.append(text(x(limit) + 6, TOP + 16, "max_mismatch", "start", RED))
    points = " ".join(f"{x(score.mismatch_rate)},{y(score.hit_rate)}" for score in fixed)
    parts.append(f'<polyline points="{points}" fill="none" stroke="{GREY}"/>')
    for score in fixed:
        parts += [
            dot(score, GREY),
            text(x(score.mismatch_rate) + 6, y(score.hit_rate) + 15, score.rule, "start"),
        ]
    parts += [dot(score, BLUE) for score in replays]
    highest = max(replays, key=lambda score: score.hit_rate)
    parts.append(text(x(highest.mismatch_rate), y(highest.hit_rate) - 10, "ragweir", colour=BLUE))
    head = '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 660 380" style="font: 12px sans-serif">'
    return "\n".join([head, *parts, "</svg>\n"])
