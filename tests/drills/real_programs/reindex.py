"""Three clients index a corpus twice through the gateway, with llama.cpp and a real model behind it."""

import json
import math
import random
import subprocess
from pathlib import Path

from rig import ROOT
from rig.waiting import fetch

from .gateway import in_front_of
from .llama_server import embedding_server
from .report import Report

CHUNKS, EDITED = 1000, 50
WORDS = ["weir", "lock", "river", "mill", "flood", "bank", "boat", "fish", "gate", "level"]


def chunk(number: int, dice: random.Random) -> str:
    return f"Note {number}: " + " ".join(dice.choices(WORDS, k=6))


def run(report: Report) -> None:
    dice = random.Random(1)
    corpus = [chunk(number, dice) for number in range(CHUNKS)]
    changed = set(dice.sample(range(CHUNKS), EDITED))
    edited = [text + " (revised)" * (number in changed) for number, text in enumerate(corpus)]
    command: list[str | Path] = [
        ROOT / ".tools/indexers/bin/python",
        "-I",
        Path(__file__).with_name("indexer.py"),
    ]
    with (
        embedding_server() as model,
        in_front_of(model, Path(__file__).with_name("reindex.policy.yaml")) as gateway,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as indexer,
    ):
        report.begin("llama.cpp", json.loads(fetch(f"http://{model.address}/props"))["build_info"])

        def index(client: str, texts: list[str], size: int) -> tuple[list[list[float]], int]:
            """The vectors, and how many inputs the server's log shows for them."""
            assert indexer.stdin
            assert indexer.stdout
            before = model.process.log.count("processing task")
            order = [client, texts, size, f"{gateway.url}/v1", {"x-tenant-id": f"{client}-{size}"}]
            print(json.dumps(order), file=indexer.stdin, flush=True)
            return json.loads(indexer.stdout.readline()), model.process.log.count("processing task") - before

        for client in "openai", "LangChain", "LlamaIndex":
            for size in 1, 64, 1000:
                (old, first), (new, second) = index(client, corpus, size), index(client, edited, size)
                print(
                    f"{client}, batches of {size}: the model embedded {first} chunks, and then {second}",
                    flush=True,
                )
                report.expect(
                    (first, second) == (CHUNKS, EDITED), f"{client} at {size} embeds only the edits"
                )
                differ = {number for number in range(CHUNKS) if old[number] != new[number]}
                is_near = all(math.dist(old[number], new[number]) < 0.7 for number in changed)
                report.expect(
                    differ == changed and is_near, f"{client} at {size} has each vector in its place"
                )
