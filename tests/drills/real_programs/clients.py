"""The official OpenAI and Anthropic clients, whose APIs both llama.cpp and Ollama serve."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import httpx
from anthropic import Anthropic
from openai import OpenAI

from .repeats import Call, Repeats, Reply
from .servers import PATIENCE

# The model ends its answer to this by a wide margin. Near a tie, the processor decides where it stops.
QUESTION = "Say only the word hello."
ESSAY = "Explain in some detail why people build weirs in rivers."
WITH_USAGE: dict[str, Any] = {"stream": True, "stream_options": {"include_usage": True}}
# A retry would hide a refusal.
CLIENT: dict[str, Any] = {"api_key": "none", "timeout": PATIENCE, "max_retries": 0}


def openai_client(url: str, tenant: str = "acme") -> OpenAI:
    return OpenAI(base_url=f"{url}/v1", default_headers={"x-tenant-id": tenant}, **CLIENT)


def anthropic_client(url: str) -> Anthropic:
    return Anthropic(base_url=url, default_headers={"x-tenant-id": "acme"}, **CLIENT)


def plain_call(url: str, body: dict[str, Any] | None = None) -> Call:
    """For a path that no client knows."""

    def send() -> Reply:
        method, headers = "GET" if body is None else "POST", {"x-tenant-id": "acme"}
        response = httpx.request(method, url, json=body, headers=headers, timeout=PATIENCE).raise_for_status()
        return Reply(response.headers.get("cache-status", ""), [response.json()])

    return send


def chat(*turns: str, **fields: Any) -> dict[str, Any]:
    messages = [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(turns)]
    return {"model": "smollm2", "messages": messages, "temperature": 0, "max_tokens": 20, **fields}


def call(method: Callable[..., Any], **request: Any) -> Call:
    """`method` is one of a client's `with_raw_response`."""

    def send() -> Reply:
        response = method(**request)
        parts = list(response.parse()) if request.get("stream") else [response.parse()]
        return Reply(response.headers.get("cache-status", ""), parts, usage(parts))

    return send


def usage(parts: list[Any]) -> int:
    """In a stream the latest of each count wins. Some events carry theirs a level down."""
    counts: dict[str, int] = {}
    for part in parts:
        holder = getattr(part, "response", None) or getattr(part, "message", part)
        if reported := getattr(holder, "usage", None):
            counts |= reported.model_dump(exclude_none=True)
    names = ("input_tokens", "cache_read_input_tokens", "output_tokens")
    return counts.get("total_tokens") or sum(counts.get(name, 0) for name in names)


def check_generation(repeats: Repeats) -> None:
    check_chat(repeats)
    check_responses(repeats)
    check_messages(repeats)
    repeats.free("listing models", call(openai_client(repeats.gateway.url).with_raw_response.models.list))


def check_chat(repeats: Repeats) -> None:
    openai = openai_client(repeats.gateway.url).with_raw_response
    completions = partial(call, openai.chat.completions.create)
    whole = repeats.cached("chat", completions(**chat(QUESTION)))
    repeats.cached("chat, streamed", completions(**chat(QUESTION, **WITH_USAGE)))
    short = repeats.crowded("chat, ended by length", completions(**chat(ESSAY)))
    endings = [reply.parts[0].choices[0].finish_reason for reply in (whole, short)]
    repeats.report.expect(endings == ["stop", "length"], f"one answer stops and one is ended ({endings})")
    repeats.uncached("chat, temperature 1", completions(**chat(QUESTION, temperature=1)))
    repeats.uncached(
        "completions", call(openai.completions.create, model="smollm2", prompt="A weir is", max_tokens=8)
    )


def check_stream_without_usage(repeats: Repeats, within: float) -> None:
    create = openai_client(repeats.gateway.url).with_raw_response.chat.completions.create
    # At temperature 0 the plain answer is the same, and it tells what the stream does not.
    plain = call(create, **chat(ESSAY, max_tokens=60))()
    stream = call(create, **chat(ESSAY, max_tokens=60, stream=True))
    hit = repeats.cached("chat, streamed without usage", lambda: replace(stream(), usage=plain.usage), within)
    repeats.report.expect(all(chunk.usage is None for chunk in hit.parts), "that stream reports no usage")
    endings = {reply.parts[-1].choices[0].finish_reason for reply in (plain, hit)}
    repeats.report.expect(endings == {"length"}, "that stream is as long as the plain answer")


def check_responses(repeats: Repeats) -> None:
    create = openai_client(repeats.gateway.url).with_raw_response.responses.create
    responses = partial(call, create, model="smollm2", input=QUESTION, temperature=0, max_output_tokens=20)
    repeats.cached("responses", responses())
    repeats.cached("responses, streamed", responses(stream=True))
    short = repeats.crowded("responses, ended by length", responses(input=ESSAY))
    repeats.report.expect(short.parts[0].usage.output_tokens == 20, "that response reaches its length limit")


def check_messages(repeats: Repeats) -> None:
    request = chat(QUESTION)
    # Anthropic's client has no such argument, though both servers read the field.
    request["extra_body"] = {"temperature": request.pop("temperature")}
    create = anthropic_client(repeats.gateway.url).with_raw_response.messages.create
    messages = partial(call, create, **request)
    repeats.cached("messages", messages())
    repeats.cached("messages, streamed", messages(stream=True))
    short = repeats.crowded("messages, ended by length", messages(messages=chat(ESSAY)["messages"]))
    repeats.report.expect(short.parts[0].stop_reason == "max_tokens", "that message reaches its length limit")


def check_embeddings(repeats: Repeats) -> None:
    create = openai_client(repeats.gateway.url).with_raw_response.embeddings.create
    repeats.cached(
        "embeddings",
        call(create, model="minilm", input=[QUESTION, "A weir"]),
        repeated=lambda reply: [(item.index, item.embedding) for item in reply.data],
    )
