"""Medians, ratios and Markdown."""

import json
import statistics
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from ragweir_bench import machine
from ragweir_bench.lab import Lab, version
from ragweir_bench.measure import Sample

Figure = Callable[[Sample], float]


@dataclass(frozen=True)
class Spread:
    median: float
    lowest: float
    highest: float

    @staticmethod
    def of(values: Iterable[float]) -> "Spread":
        ordered = sorted(values)
        return Spread(statistics.median(ordered), ordered[0], ordered[-1])

    def __format__(self, form: str) -> str:
        return f"{self.median:{form}} ({self.lowest:{form}}–{self.highest:{form}})"


def throughput(sample: Sample) -> float:
    return sample.per_second


def gateway_cpu(sample: Sample) -> float:
    return sample.cpu_us["gateway"]


def ratio(figure: Figure, above: Sequence[Sample], below: Sequence[Sample]) -> Spread:
    """Taken within each round, so that a slow spell of the machine falls on both sides."""
    return Spread.of(figure(one) / figure(other) for one, other in zip(above, below, strict=True))


def table(head: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(cells)} |" for cells in [head, *rows]]
    return "\n".join([lines[0], "|---" * len(head) + "|", *lines[1:]]) if rows else ""


def met(holds: bool) -> str:
    return "met" if holds else "**missed**"


def setting(lab: Lab) -> str:
    envoy, redis = version("envoy", "--version"), version("redis-server", "--version")
    return f"{machine.description(lab.cores)}; Envoy {envoy}, Redis {redis}, nginx {version('nginx', '-v')}"


def publish(out: Path, name: str, paragraphs: Iterable[str], figures: object) -> None:
    markdown = "\n\n".join(filter(None, paragraphs)) + "\n"
    out.mkdir(parents=True, exist_ok=True)
    (out / f"{name}.md").write_text(markdown)
    (out / f"{name}.json").write_text(json.dumps(figures, default=asdict, indent=1) + "\n")
    print(f"\n{markdown}\nSaved as {out / name}.*")
