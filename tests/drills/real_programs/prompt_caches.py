"""Interleaved conversations on two llama.cpp servers, with affinity and without."""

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


def computed(server: Server) -> int:
    """The prompt tokens that its own log says it has worked through."""
    return sum(map(int, re.findall(r"prompt eval time = .* / +(\d+) tokens", server.process.log)))


def converse(client: OpenAI) -> tuple[int, list[float]]:
    """All prompts' tokens, and the seconds to the first token of each turn but the first."""
    talks: list[list[ChatCompletionMessageParam]] = [[] for _ in range(CONVERSATIONS)]
    prompt_tokens, waits = 0, []
    for turn in range(TURNS):
        for number, messages in enumerate(talks):
            facts = " ".join(
                f"Weir {number}-{n} is {n + number} feet high." for n in range(2 if turn else 24)
            )
            messages.append({"role": "user", "content": f"{facts} Which is the highest?"})
            began, words = time.monotonic(), list[str]()
            for chunk in client.chat.completions.create(
                model="m",
                messages=messages,
                max_tokens=8,
                temperature=0,
                stream=True,
                stream_options={"include_usage": True},
            ):
                prompt_tokens += chunk.usage.prompt_tokens if chunk.usage else 0
                if chunk.choices and (word := chunk.choices[0].delta.content):
                    waits += [time.monotonic() - began] * (turn > 0 and not words)
                    words.append(word)
            messages.append({"role": "assistant", "content": "".join(words)})
    return prompt_tokens, waits


def trial(title: str, **route: str) -> int:
    with ExitStack() as started:
        servers = [started.enter_context(chat_server(CONVERSATIONS, f"llama-{n}")) for n in range(SERVERS)]
        policy = {
            "tenant": {"value": "all"},
            "backends": {f"gpu-{n}": {"url": f"http://{server.address}"} for n, server in enumerate(servers)},
            "routes": [{"name": "chat", "match": {"path": PATH}, "api": "openai-chat", **route}],
        }
        launcher = started.enter_context(scratch_launcher(foreground=True))
        up = Up(launcher, launcher.write("policy.yaml", json.dumps(policy)), "", *ANY_PORTS, "--workers=1")
        up.wait()
        prompts, waits = converse(OpenAI(base_url=f"http://{up.listen}/v1", api_key="-", timeout=PATIENCE))
        spared = prompts - sum(map(computed, servers))
    first_token = f"{statistics.fmean(waits) * 1000:.0f} ms to a later turn's first token, on average"
    print(f"{title}: {spared} of {prompts} prompt tokens were not computed again; {first_token}")
    return spared


def run(report: Report) -> None:
    report.begin("llama.cpp", f"on {SERVERS} servers")
    report.expect(
        trial("affinity") > trial("affinity: none", affinity="none"), "affinity spares prompt tokens"
    )
