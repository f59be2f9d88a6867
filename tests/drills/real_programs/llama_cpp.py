"""llama.cpp's server, called with the official OpenAI and Anthropic clients."""

import json
import time
from functools import partial
from itertools import islice
from typing import Any

from rig.waiting import fetch

from .clients import (
    ESSAY,
    QUESTION,
    WITH_USAGE,
    anthropic_client,
    call,
    chat,
    check_embeddings,
    check_generation,
    check_stream_without_usage,
    openai_client,
    plain_call,
)
from .gateway import in_front_of, recipe
from .llama_server import chat_server, embedding_server, tokens_used
from .repeats import Repeats
from .report import Report
from .servers import Server, wait_until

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


def run(report: Report) -> None:
    with chat_server() as model, in_front_of(model, recipe("llama-cpp")) as gateway:
        report.begin("llama.cpp", json.loads(fetch(f"http://{model.address}/props"))["build_info"])
        repeats = Repeats(report, gateway, partial(tokens_used, model))
        check_generation(repeats)
        check_token_count(repeats)
        check_own_api(repeats)
        check_tool_calls(repeats)
        check_several_choices(repeats)
        # The stream's `timings` give its use away.
        check_stream_without_usage(repeats, within=0)
        check_hanging_up(repeats, model)
        check_retry(repeats)
    with embedding_server() as model, in_front_of(model, recipe("llama-cpp")) as gateway:
        check_embeddings(Repeats(report, gateway))


def check_token_count(repeats: Repeats) -> None:
    count = anthropic_client(repeats.gateway.url).with_raw_response.messages.count_tokens
    repeats.free("counting tokens", call(count, model="smollm2", messages=chat(QUESTION)["messages"]))


def check_own_api(repeats: Repeats) -> None:
    url = repeats.gateway.url
    repeats.free("/health", plain_call(f"{url}/health"))
    repeats.free("/tokenize", plain_call(f"{url}/tokenize", {"content": QUESTION}))
    repeats.uncached("/completion", plain_call(f"{url}/completion", {"prompt": "A weir is", "n_predict": 8}))


def check_tool_calls(repeats: Repeats) -> None:
    create = openai_client(repeats.gateway.url).with_raw_response.chat.completions.create
    for name, fields in {"tool call": {}, "tool call, streamed": WITH_USAGE}.items():
        hit = repeats.cached(name, call(create, **chat(**TOOLS, **fields, max_tokens=40)))
        repeats.report.expect(calls_a_tool(hit.parts), f"{name} calls the tool")


def calls_a_tool(parts: list[Any]) -> bool:
    choices = [choice for part in parts for choice in part.choices]
    messages = [getattr(choice, "delta", None) or choice.message for choice in choices]
    arguments = "".join(call.function.arguments or "" for each in messages for call in each.tool_calls or [])
    return choices[-1].finish_reason == "tool_calls" and "river" in json.loads(arguments)


def check_several_choices(repeats: Repeats) -> None:
    """llama.cpp reports the usage of one choice, so the others have to be estimated."""
    create = openai_client(repeats.gateway.url).with_raw_response.completions.create
    request = {"model": "smollm2", "prompt": ["A weir is", "A lock is"], "temperature": 0, "max_tokens": 40}
    for name, stream in {"two prompts": False, "two prompts, streamed": True}.items():
        repeats.uncached(f"completions, {name}", call(create, **request, stream=stream), within=0.2)


def check_hanging_up(repeats: Repeats, model: Server) -> None:
    gateway, used, charged = repeats.gateway, tokens_used(model), repeats.gateway.charged()
    create = openai_client(gateway.url).chat.completions.create
    with create(**chat(ESSAY, max_tokens=1000, stream=True)) as stream:
        read = len(list(islice(stream, 30)))
    wait_until(lambda: gateway.charged() > charged, "the abandoned call is charged")
    used, charged = tokens_used(model) - used, gateway.charged() - charged
    repeats.report.charge(f"chat, hung up after {read} chunks", "", used, charged, within=0.4)


def check_retry(repeats: Repeats) -> None:
    client = openai_client(repeats.gateway.url, "trial").with_options(max_retries=2)
    create = client.with_raw_response.chat.completions.create
    create(**chat("Hello", max_tokens=1))
    started, retries = time.monotonic(), create(**chat("Hello again", max_tokens=1)).retries_taken
    print(
        f"Over its limit, the client succeeded on retry {retries}, after {time.monotonic() - started:.1f} s"
    )
    repeats.report.expect(retries == 1, "after a 429 the client waits as it is told, and succeeds")
