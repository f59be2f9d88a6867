# mypy: disable-error-code="import-not-found"
"""The chart of `make bench`."""

from collections.abc import Mapping
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from ragweir_bench.report import Spread

OURS, OTHERS = "#1f77b4", "#b0b7bf"


def draw(throughputs: Mapping[str, Spread], path: Path) -> None:
    rows = dict(sorted(throughputs.items(), key=lambda row: row[1].median))
    figure = Figure(figsize=(8, 1 + 0.35 * len(rows)), layout="constrained")
    axes = figure.subplots()
    below = [spread.median - spread.lowest for spread in rows.values()]
    above = [spread.highest - spread.median for spread in rows.values()]
    bars = axes.barh(
        [title.replace("`", "") for title in rows],
        [spread.median for spread in rows.values()],
        xerr=[below, above],
        color=[OURS if title.startswith("ragweir") else OTHERS for title in rows],
    )
    axes.bar_label(bars, fmt="{:,.0f}", padding=4)
    axes.set_xlabel("Requests per second with one worker: median, lowest and highest round")
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.margins(x=0.12)
    axes.spines[["top", "right"]].set_visible(False)
    # Text stays text, and equal figures give an equal file.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "ragweir"}):
        figure.savefig(path, metadata={"Date": None})
