"""`make bench BENCH=affinity ARGS=TRACE`: how much of Mooncake's prompts eight servers can reuse."""

import argparse
import asyncio
import contextlib
import gzip
import hashlib
import itertools
import json
from collections import OrderedDict
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import aiohttp
from rig.backend import Answer, Backend, Call
from rig.gateway import ANY_PORTS, Up
from rig.processes import Launcher, free_port, scratch_launcher
from rig.servers import Servers

from ragweir_bench.report import table
from ragweir_bench.traffic import CHAT_PATH, completion

SERVERS, OPEN_CALLS, BLOCK_TOKENS, CAPACITY = 8, 32, 512, 3_000_000
SECONDS_A_CALL, SECONDS_A_TOKEN = 0.02, 0.0001
ANSWER = completion("Yes.")
ABOUT = {"served_model_name": "m", "model_path": "m", "data": [{"id": "m", "owned_by": "vllm"}]}
"""For a router that asks what a server is."""

Line = dict[str, Any]
Balancers = Callable[[Launcher, Sequence[str]], list[str]]
"""Starts some in front of these URLs, and returns their addresses."""


class PromptCache:
    """A server that keeps the blocks which it has used last, and reuses those that a prompt begins with."""

    def __init__(self, tokens: int) -> None:
        self._most_blocks = tokens // BLOCK_TOKENS
        self._blocks = OrderedDict[str, None]()
        self.calls = self.reused = self.tokens = 0
        self.has_left = False

    def __call__(self, call: Call) -> Answer:
        if self.has_left:
            return Answer({}, status=503)
        if call.path != CHAT_PATH:
            return Answer(ABOUT)
        body = call.json
        blocks, tokens = [message["content"] for message in body["messages"]], int(body["seed"])
        known = len(list(itertools.takewhile(self._blocks.__contains__, blocks)))
        self.calls, self.tokens = self.calls + 1, self.tokens + tokens
        self.reused += min(known * BLOCK_TOKENS, tokens)
        # A prompt's end is evicted before its start, without which it would be of no use.
        for block in reversed(blocks):
            self._blocks[block] = None
            self._blocks.move_to_end(block)
        while len(self._blocks) > self._most_blocks:
            self._blocks.popitem(last=False)
        return Answer(ANSWER, delay=SECONDS_A_CALL + SECONDS_A_TOKEN * body["max_tokens"])


def chat_request(line: Line) -> Line:
    """A block is a message of 64 characters. `seed` tells the server how many tokens they stand for."""
    roles = itertools.chain(["system"], itertools.cycle(["user", "assistant"]))
    texts = (hashlib.sha256(str(block).encode()).hexdigest() for block in line["hash_ids"])
    messages = [{"role": role, "content": text} for text, role in zip(texts, roles, strict=False)]
    return {
        "model": "m",
        "messages": messages,
        "max_tokens": max(line["output_length"], 1),
        "seed": line["input_length"],
    }


def ragweir(launcher: Launcher, urls: Sequence[str], **route: str) -> list[str]:
    policy = {
        "tenant": {"value": "all"},
        "backends": {f"gpu-{number}": {"url": url} for number, url in enumerate(urls)},
        "routes": [{"name": "chat", "match": {"path": CHAT_PATH}, "api": "openai-chat", **route}],
    }
    file, redis = launcher.write("policy.yaml", json.dumps(policy)), Servers(launcher).start()
    gateways = [Up(launcher, file, "", *ANY_PORTS, "--workers=1", f"--redis={redis.url}") for _ in range(2)]
    for gateway in gateways:
        gateway.wait()
    return [gateway.listen for gateway in gateways]


def routers(count: int, launcher: Launcher, urls: Sequence[str]) -> list[str]:
    addresses = []
    for port in [free_port() for _ in range(count)]:
        flags = [
            "--host=127.0.0.1",
            f"--port={port}",
            f"--prometheus-port={free_port()}",
            "--log-level=warn",
        ]
        router = launcher.run("smg", "launch", *flags, "--policy=cache_aware", "--worker-urls", *urls)
        router.await_page(f"http://127.0.0.1:{port}/readiness")
        addresses.append(f"127.0.0.1:{port}")
    return addresses


@dataclass(frozen=True)
class Case:
    title: str
    balancers: Balancers
    capacity: int = CAPACITY
    loses_a_server: bool = False


PEERS: dict[str, Balancers] = {
    "ragweir, two gateways": ragweir,
    "smg, one": partial(routers, 1),
    "smg, two": partial(routers, 2),
}
CASES = [
    Case("ragweir, two gateways, `affinity: none`", partial(ragweir, affinity="none")),
    *(Case(title, start) for title, start in PEERS.items()),
    *(Case(f"{title}; a third of the capacity", start, CAPACITY // 3) for title, start in PEERS.items()),
    Case("ragweir, two gateways; a server leaves half way", ragweir, loses_a_server=True),
]


@contextlib.asynccontextmanager
async def serving(caches: Sequence[PromptCache]) -> AsyncIterator[list[str]]:
    async with contextlib.AsyncExitStack() as started:
        servers = [await started.enter_async_context(Backend(cache, keeps_calls=False)) for cache in caches]
        yield [f"http://{server.address}" for server in servers]


async def replay(case: Case, trace: Sequence[Line]) -> list[str]:
    caches, lines, failures = [PromptCache(case.capacity) for _ in range(SERVERS)], enumerate(trace), 0

    async def client() -> None:
        nonlocal failures
        for number, line in lines:
            caches[-1].has_left |= case.loses_a_server and number >= len(trace) // 2
            url = f"http://{addresses[number % len(addresses)]}{CHAT_PATH}"
            async with http.post(url, json=chat_request(line)) as reply:
                await reply.read()
                failures += reply.status != 200

    with scratch_launcher() as launcher:
        async with serving(caches) as urls, aiohttp.ClientSession() as http:
            addresses = await asyncio.to_thread(case.balancers, launcher, urls)
            await asyncio.gather(*(client() for _ in range(OPEN_CALLS)))
    calls, tokens = [cache.calls for cache in caches], [cache.tokens for cache in caches]
    busiest = (f"{max(each) * SERVERS / sum(each):.2f}" for each in (calls, tokens))
    return [case.title, f"{sum(cache.reused for cache in caches) / sum(tokens):.1%}", *busiest, str(failures)]


def main() -> None:
    parser = argparse.ArgumentParser(prog="ragweir_bench affinity", description=__doc__)
    parser.add_argument("trace", type=Path, help="Mooncake's conversation_trace.jsonl, gzipped or not")
    path = parser.parse_args().trace
    with gzip.open(path, "rt") if path.suffix == ".gz" else path.open() as file:
        trace = [json.loads(line) for line in file]
    prompts = {(line["input_length"], *line["hash_ids"]) for line in trace}
    print(
        f"{1 - len(prompts) / len(trace):.1%} of {len(trace):,} requests repeat an earlier prompt exactly.\n"
    )
    head = ["Balancer", "Prompt reused", "Busiest server over the mean: calls", "Tokens", "Failed"]
    print(table(head, [asyncio.run(replay(case, trace)) for case in CASES]))


if __name__ == "__main__":
    main()
