"""Replays labelled questions, shuffled and from cold, through a gateway with `cache.similar`.

Fails if a trial's replays together have more mismatches than the limit.
"""

import argparse
import asyncio
import random
import sys
from collections import defaultdict
from collections.abc import AsyncIterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from pgvector_rag.model import DEFAULT_MODEL
from rig import ROOT
from rig.processes import scratch_launcher

from ragweir_bench.similar import gateway, offline, report
from ragweir_bench.similar.backends import hold_out, local_server, retrieving_from
from ragweir_bench.similar.chart import chart
from ragweir_bench.similar.questions import Vectors, embed, load_vectors, read_labels
from ragweir_bench.similar.scoring import Replay, fixed_thresholds, table
from ragweir_bench.similar.trials import TRIALS, WHOLE_SET


async def replays_of(
    seed: int, arguments: argparse.Namespace, labels: dict[str, str], vectors: Vectors, local: str
) -> AsyncIterator[Replay]:
    questions = random.Random(seed).sample(list(labels), len(labels))
    with scratch_launcher(foreground=True) as launcher:
        backend, due = local, {question: [label] for question, label in labels.items()}
        if arguments.pgvector:
            documents, questions = hold_out(questions, labels)
            if not questions:
                sys.exit("no questions are left to ask")
            backend = retrieving_from(launcher, documents)
            due = await gateway.documents_from(backend, questions if arguments.offline else [])
        for name in arguments.trials:
            for drawn in TRIALS[name](questions, labels, random.Random(f"{name} {seed}")):
                trial = replace(drawn, max_mismatch=arguments.max_mismatch / 100 or drawn.max_mismatch)
                if arguments.offline:
                    yield offline.replay(arguments.offline, trial, due, vectors, seed=seed)
                else:
                    yield await gateway.replay(trial, backend, f"http://{local}/v1/embeddings")


def compare_with_thresholds(replays: list[Replay], vectors: Vectors, arguments: argparse.Namespace) -> None:
    first = replays[0]
    fixed = fixed_thresholds(np.array([vectors[question] for question in first.trial.questions]), first.due)
    source = "pgvector's top 3" if arguments.pgvector else "labels"
    title = f"{len(first.due):,} questions, with {source} as documents"
    print(f"\n{title}; fixed thresholds in order {arguments.seeds[0]}\n\n{table(fixed)}")
    scores = [replay.score("ragweir") for replay in replays]
    arguments.chart.parent.mkdir(parents=True, exist_ok=True)
    arguments.chart.write_text(chart(title, fixed, scores, first.trial.max_mismatch), encoding="utf-8")
    print(f"\ndrawn in {arguments.chart}")


async def evaluate(arguments: argparse.Namespace, labels: dict[str, str], vectors: Vectors) -> bool:
    groups: report.Groups = defaultdict(list)
    scores = []
    async with local_server(vectors, labels, arguments.model) as local:
        for seed in arguments.seeds:
            async for replay in replays_of(seed, arguments, labels, vectors, local.address):
                groups[replay.trial.name].append(replay)
                scores.append(replay.score(f"{replay.trial.name}, order {seed}"))
    print(f"\n{table(scores)}\n\n{report.summary(groups)}\n\n{report.remarks(groups, labels)}")
    if whole := groups.get(WHOLE_SET):
        compare_with_thresholds(whole, vectors, arguments)
    return all(report.is_within_limit(replays) for replays in groups.values())


def percentage(text: str) -> float:
    if not 0 < (value := float(text)) <= 100:
        raise ValueError
    return value


def main() -> None:
    parser = argparse.ArgumentParser(prog="similar_eval", description=__doc__)
    parser.add_argument("csv", type=Path, help="a CSV file with a header row")
    parser.add_argument("--text-column", default="text")
    parser.add_argument("--label-column", default="category")
    parser.add_argument("--trials", nargs="+", choices=TRIALS, default=list(TRIALS), help="by default, all")
    parser.add_argument(
        "--max-mismatch", type=percentage, default=0, metavar="PERCENT", help="by default 1, or 5 for `small`"
    )
    parser.add_argument("--seeds", type=int, nargs="+", default=[1], help="one replay in each order")
    parser.add_argument("--model", default=DEFAULT_MODEL, help="a Hugging Face repository, or a folder")
    parser.add_argument("--vectors", type=Path, help="a .npy file with a row for each distinct question")
    parser.add_argument("--pgvector", action="store_true", help="retrieve with examples/pgvector-rag")
    parser.add_argument("--offline", type=Path, metavar="PROGRAM", help="`make similar-replay` sets this")
    parser.add_argument("--chart", type=Path, default=ROOT / "dist/similar.svg")
    arguments = parser.parse_args()
    try:
        labels = read_labels(arguments.csv, arguments.text_column, arguments.label_column)
    except KeyError as column:
        parser.error(f"{arguments.csv} has no column {column}: see --text-column and --label-column")
    except (OSError, UnicodeError) as error:
        parser.error(f"cannot read {arguments.csv}: {error}")
    if not labels:
        parser.error(f"{arguments.csv} has no questions")
    try:
        given = arguments.vectors and load_vectors(list(labels), arguments.vectors)
    except (OSError, ValueError) as error:
        parser.error(f"cannot use {arguments.vectors}: {error}")
    if not asyncio.run(evaluate(arguments, labels, given or embed(list(labels), arguments.model))):
        sys.exit("mismatches are over the limit")


if __name__ == "__main__":
    main()
