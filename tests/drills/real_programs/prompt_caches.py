"""Interleaved conversations on two llama.cpp servers, with affinity and without."""

import itertools
import json
import re
import statistics
import time
from contextlib import ExitStack

from openai import OpenAI
from openai.types.chat import ChatCompletionMessageParam
from rig.gateway import ANY_PORTS, Up
from rig.processes import scratch_launcher

from .llama_server import chat_server
from .report import Report
from .servers import PATIENCE, Server

SERVERS, CONVERSATIONS, TURNS = 2, 8, 4
PATH = "/v1/chat/completions"
FIRST_FACTS, LATER_FACTS = 24, 8
"""With fewer, llama.cpp on a CPU takes a path that is several times slower for each token."""


def computed(server: Server) -> int:
    """The prompt tokens that its own log says it has worked through."""
    return sum(map(int, re.findall(r"prompt eval time = .* / +(\d+) tokens", server.process.log)))


class Fleet:
    """A gateway, its servers and the conversations that they have had."""

    def __init__(self, started: ExitStack, name: str, **route: str) -> None:
        self.servers = [
            started.enter_context(chat_server(CONVERSATIONS, f"llama-{name}-{n}")) for n in range(SERVERS)
        ]
        policy = {
            "tenant": {"value": "all"},
            "backends": {f"gpu-{n}": {"url": f"http://{one.address}"} for n, one in enumerate(self.servers)},
            "routes": [{"name": "chat", "match": {"path": PATH}, "api": "openai-chat", **route}],
        }
        launcher = started.enter_context(scratch_launcher(foreground=True))
        up = Up(launcher, launcher.write("policy.yaml", json.dumps(policy)), "", *ANY_PORTS, "--workers=1")
        up.wait()
        self.client = OpenAI(base_url=f"http://{up.listen}/v1", api_key="-", timeout=PATIENCE)
        self.talks: list[list[ChatCompletionMessageParam]] = [[] for _ in range(CONVERSATIONS)]
        self.prompt_tokens, self.later_waits = 0, list[float]()

    def take_turn(self, number: int) -> None:
        messages = self.talks[number]
        is_later = bool(messages)
        facts = " ".join(
            f"Weir {number}-{n} is {n + number} feet high."
            for n in range(LATER_FACTS if is_later else FIRST_FACTS)
        )
        messages.append({"role": "user", "content": f"{facts} Which is the highest?"})
        began, words = time.monotonic(), list[str]()
        for chunk in self.client.chat.completions.create(
            model="m",
            messages=messages,
            max_tokens=8,
            temperature=0,
            stream=True,
            stream_options={"include_usage": True},
        ):
            self.prompt_tokens += chunk.usage.prompt_tokens if chunk.usage else 0
            if chunk.choices and (word := chunk.choices[0].delta.content):
                self.later_waits += [time.monotonic() - began] * (is_later and not words)
                words.append(word)
        messages.append({"role": "assistant", "content": "".join(words)})

    def spared(self) -> int:
        return self.prompt_tokens - sum(map(computed, self.servers))

    def __str__(self) -> str:
        return (
            f"{self.spared()} of {self.prompt_tokens} prompt tokens were not computed again; "
            f"{statistics.fmean(self.later_waits) * 1000:.0f} ms to a later turn's first token, on average"
        )


def run(report: Report) -> None:
    report.begin("llama.cpp", f"on {SERVERS} servers")
    with ExitStack() as started:
        warm, scattered = Fleet(started, "warm"), Fleet(started, "scattered", affinity="none")
        # In turn, so that both meet the same machine.
        for _, number, fleet in itertools.product(range(TURNS), range(CONVERSATIONS), (warm, scattered)):
            fleet.take_turn(number)
        print(f"affinity: {warm}\naffinity: none: {scattered}")
        report.expect(warm.spared() > scattered.spared(), "affinity spares prompt tokens")
