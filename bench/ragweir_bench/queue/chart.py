# mypy: disable-error-code="import-not-found"
"""The chart of `make bench BENCH=queue`."""

from collections.abc import Mapping
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from .contest import FAIR, Contest


def draw(contests: Mapping[str, Contest], path: Path) -> None:
    figure, ways = Figure(figsize=(9, 2.2), layout="constrained"), list(contests)[::-1]
    panels = {
        "Slots busy, %": [100 * contests[way].busy() for way in ways],
        "Quiet tenant's p99 wait, ms": [1000 * contests[way].quiet_wait(0.99) for way in ways],
        "Long prompts' tokens, % of\nwhat their weight calls for": [
            100 * contests[way].token_ratio() for way in ways
        ],
    }
    for axes, (title, values) in zip(figure.subplots(1, 3, sharey=True), panels.items(), strict=True):
        bars = axes.barh(ways, values, color=["#1f77b4" if way == FAIR else "#b0b7bf" for way in ways])
        axes.bar_label(bars, fmt="{:,.0f}", padding=4)
        axes.set_xlabel(title)
        axes.margins(x=0.25)
        axes.spines[["top", "right"]].set_visible(False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "ragweir"}):
        figure.savefig(path, metadata={"Date": None})
