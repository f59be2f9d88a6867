"""`make real-model`: the `openai` client, through the gateway, against llama.cpp."""

import contextlib
import json
import re
import socket
import subprocess
import sys
import time
import tomllib
import urllib.request
from collections.abc import Iterator
from typing import Any

from gguf_model import converted
from huggingface_hub import hf_hub_download
from openai import OpenAI
from services import ROOT, running
from tokenizers import Tokenizer

RAGWEIR, POLICY = ROOT / "dist/ragweir", ROOT / "scripts/real_model.policy.yaml"
MULTILINGUAL = "FacebookAI/xlm-roberta-base"
BUDGET = 100_000
RIVER = {"type": "object", "properties": {"river": {"enum": ["Thames", "Severn"]}}, "required": ["river"]}
EXAMPLE = {"name": "level", "arguments": '{"river": "Severn"}'}
TOOLS: dict[str, Any] = {
    "tools": [{"type": "function", "function": {"name": "level", "parameters": RIVER}}],
    "tool_choice": "required",
    "parallel_tool_calls": False,
    # A model this small calls a tool only after an example.
    "messages": [
        {"role": "user", "content": "What is the level of the Severn?"},
        {"role": "assistant", "tool_calls": [{"id": "1", "type": "function", "function": EXAMPLE}]},
        {"role": "tool", "tool_call_id": "1", "content": "2 m"},
        {"role": "user", "content": "What is the level of the Thames?"},
    ],
}
WITH_USAGE: dict[str, Any] = {"stream": True, "stream_options": {"include_usage": True}}


def expect(holds: bool, promise: str) -> None:
    if not holds:
        sys.exit(f"Not true: {promise}")


def chat(*turns: str, **fields: Any) -> dict[str, Any]:
    messages = [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(turns)]
    return {"model": "smollm2", "messages": messages, "temperature": 0, "max_tokens": 40, **fields}


class Tenant:
    def __init__(self, listen: str, name: str) -> None:
        client = OpenAI(base_url=f"http://{listen}/v1", api_key="none", default_headers={"x-tenant-id": name})
        self.create = client.chat.completions.with_raw_response.create

    def ask(self, request: dict[str, Any]) -> tuple[str, list[Any]]:
        """The Cache-Status, and the chunks or the one completion."""
        response = self.create(**request)
        return response.headers["cache-status"], list(response.parse()) if "stream" in request else [
            response.parse()
        ]

    def spent(self, cached: dict[str, Any]) -> int:
        """Read from a hit, once the last call is settled and the level that hits show is renewed."""
        time.sleep(0.6)
        response = self.create(**cached)
        response.http_response.read()
        expect("; hit" in response.headers["cache-status"], "a repeated request hits")
        return BUDGET - int(response.headers["x-ratelimit-remaining-tokens"])


def calls_a_tool(parts: list[Any]) -> bool:
    choices = [choice for part in parts for choice in part.choices]
    messages = [getattr(choice, "delta", None) or choice.message for choice in choices]
    arguments = "".join(call.function.arguments or "" for each in messages for call in each.tool_calls or [])
    return choices[-1].finish_reason == "tool_calls" and "river" in json.loads(arguments)


def miss_and_hit(listen: str) -> None:
    question = "What is the water level of the Thames?"
    print("Request                 Server's usage  Charged for the miss and the hit")
    for name, request in {
        "plain": chat(question),
        "streamed": chat(question, **WITH_USAGE),
        "tool call": chat(**TOOLS),
        "streamed tool call": chat(**TOOLS, **WITH_USAGE),
    }.items():
        tenant = Tenant(listen, name)
        (first, miss), (second, hit) = tenant.ask(request), tenant.ask(request)
        expect(first == "ragweir; fwd=uri-miss" and second != first, f"{name}: one call serves both requests")
        expect(miss == hit, f"{name}: the miss and the hit are equal")
        expect("tools" not in request or calls_a_tool(hit), f"{name}: the answer calls the tool")
        reported, charged = miss[-1].usage.total_tokens, tenant.spent(request)
        print(f"{name:23} {reported:14}  {charged}", flush=True)
        expect(charged == reported, f"{name}: the charge is the server's usage")


def without_usage(listen: str) -> None:
    question = "Explain in some detail why people build weirs in rivers."
    whole = Tenant(listen, "counting").ask(chat(question, max_tokens=100))[1][0].usage
    tenant, request = Tenant(listen, "no usage"), chat(question, max_tokens=100, stream=True)
    expect(all(chunk.usage is None for chunk in tenant.ask(request)[1]), "the stream reports no usage")
    before = tenant.spent(request)
    print(f"{'streamed without usage':23} {whole.total_tokens:14}  {before} (an estimate)")
    expect(abs(before / whole.total_tokens - 1) < 0.3, "the estimate is within 30%")

    with tenant.create(**chat(question, max_tokens=1000, stream=True)).parse() as stream:
        read = len([chunk for _, chunk in zip(range(30), stream, strict=False)])
    charged = tenant.spent(request) - before
    print(
        f"Hanging up after {read} chunks, on a prompt of {whole.prompt_tokens} tokens, was charged {charged}"
    )
    expect(
        read / 2 < charged - whole.prompt_tokens < 3 * read, "hanging up is charged for what was generated"
    )


def after_a_refusal(listen: str) -> None:
    hasty = Tenant(listen, "hasty")
    hasty.create(**chat("Hello", max_tokens=1))
    started, response = time.monotonic(), hasty.create(**chat("Hello again", max_tokens=1))
    print(f"Over its limit, the client succeeded on retry {response.retries_taken}", end="")
    print(f", after {time.monotonic() - started:.1f} s")
    expect(response.retries_taken == 1, "the client waits as it is told, and succeeds")


def estimate(request: dict[str, Any]) -> int:
    flags = ["--path=/v1/chat/completions", "--header=x-tenant-id: acme", f"--body={json.dumps(request)}"]
    printed = subprocess.check_output([RAGWEIR, "explain", "--policy", POLICY, *flags], text=True)
    return int(re.findall(r"(\d+) estimated for the prompt", printed)[0])


def estimator(listen: str) -> None:
    multilingual = Tokenizer.from_file(hf_hub_download(MULTILINGUAL, "tokenizer.json")).compile()
    tenant = Tenant(listen, "estimator")
    print("\nPrompt              Estimate  Server's count  Error  XLM-R's count  Error")
    for name, text in tomllib.loads((ROOT / "scripts/estimator_texts.toml").read_text()).items():
        turns = [text] if isinstance(text, str) else text
        request = chat(*turns, max_tokens=1)
        guess, counted = estimate(request), tenant.ask(request)[1][0].usage.prompt_tokens
        # It marks each text's start and end. ChatML takes three tokens more, and four to begin the reply.
        other = sum(len(multilingual.encode(turn).ids) + 3 for turn in turns) + 4
        errors = [f"{guess / count - 1:+.0%}" for count in (counted, other)]
        print(f"{name:19} {guess:8}  {counted:14}  {errors[0]:>5}  {other:13}  {errors[1]:>5}", flush=True)


@contextlib.contextmanager
def llama_server() -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    model, log = converted(ROOT / ".tools/smollm2-135m-instruct.gguf"), ROOT / ".tools/llama-server.log"
    command = ["llama-server", "--model", str(model), "--host", "127.0.0.1", "--port", str(port)]
    command += ["--chat-template-file", str(ROOT / "scripts/real_model.jinja")]
    command += ["--ctx-size", "2048", "--parallel", "1", "--threads", "1"]
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output) as server:
        try:
            deadline = time.monotonic() + 120
            while not is_healthy(port):
                expect(server.poll() is None and time.monotonic() < deadline, f"llama-server starts ({log})")
                time.sleep(0.2)
            yield f"127.0.0.1:{port}"
        finally:
            server.terminate()


def is_healthy(port: int) -> bool:
    with contextlib.suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{port}/health", timeout=5):
        return True
    return False


def main() -> None:
    flags = [f"--{name}=127.0.0.1:0" for name in ("listen", "admin", "envoy-admin")]
    with (
        llama_server() as backend,
        running(RAGWEIR, "up", "--policy", POLICY, "--backend", backend, "--workers=1", *flags) as gateway,
    ):
        for step in (miss_and_hit, without_usage, after_a_refusal, estimator):
            step(gateway.addresses["listen"])


if __name__ == "__main__":
    main()
