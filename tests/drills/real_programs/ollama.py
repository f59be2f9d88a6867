"""Ollama's server, called with its own client and with OpenAI's and Anthropic's."""

import json
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from ollama import Client
from rig.processes import free_port
from rig.waiting import fetch

from .clients import ESSAY, QUESTION, check_embeddings, check_generation, check_stream_without_usage
from .gateway import in_front_of, recipe
from .models import chat_model, embedding_model
from .repeats import Call, Repeats, Reply
from .report import Report
from .servers import PATIENCE, Server, serving

OPTIONS = {"temperature": 0, "num_predict": 20}


def run(report: Report) -> None:
    with ollama_server() as server, in_front_of(server, recipe("ollama")) as gateway:
        report.begin("Ollama", json.loads(fetch(f"http://{server.address}/api/version"))["version"])
        repeats = Repeats(report, gateway)
        check_own_api(repeats)
        check_generation(repeats)
        check_stream_without_usage(repeats, within=0.3)
        check_embeddings(repeats)


@contextmanager
def ollama_server() -> Iterator[Server]:
    port = free_port()
    settings = {"OLLAMA_HOST": f"127.0.0.1:{port}", "OLLAMA_MODELS": "models", "OLLAMA_NO_CLOUD": "1"}
    with serving("ollama", ["ollama", "serve"], port, "/api/version", settings) as server:
        client = Client(server.address, timeout=PATIENCE)
        for name, file in {"smollm2": chat_model(), "minilm": embedding_model()}.items():
            client.create(name, files={file.name: client.create_blob(file)}, parameters={"num_thread": 1})
        yield server


def check_own_api(repeats: Repeats) -> None:
    # The client shows no headers, except to a hook of its HTTP library.
    latest = threading.local()

    def note(response: Any) -> None:
        latest.cache_status = response.headers.get("cache-status", "")

    hooks = {"response": [note]}
    client = Client(repeats.gateway.url, headers={"x-tenant-id": "acme"}, timeout=PATIENCE, event_hooks=hooks)

    def call(method: Callable[..., Any], **request: Any) -> Call:
        def send() -> Reply:
            parts = list(method(**request)) if request.get("stream") else [method(**request)]
            return Reply(latest.cache_status, parts, usage(parts[-1]))

        return send

    messages = [{"role": "user", "content": QUESTION}]
    chat = partial(call, client.chat, model="smollm2", messages=messages, options=OPTIONS)
    repeats.cached("/api/chat", chat())
    repeats.cached("/api/chat, streamed", chat(stream=True))

    generate = partial(call, client.generate, model="smollm2", options=OPTIONS)
    repeats.cached("/api/generate", generate(prompt=QUESTION))
    repeats.cached("/api/generate, streamed", generate(prompt=QUESTION, stream=True))
    short = repeats.crowded("/api/generate, ended by length", generate(prompt=ESSAY, stream=True))
    repeats.report.expect(short.parts[-1].done_reason == "length", "that answer reaches its length limit")
    repeats.cached(
        "/api/embed",
        call(client.embed, model="minilm", input=[QUESTION, "A weir"]),
        repeated=lambda reply: reply.embeddings,
    )

    repeats.free("/api/tags", call(client.list))
    repeats.free("/api/ps", call(client.ps))
    repeats.free("/api/show", call(client.show, model="smollm2"))
    for command, fields in {"unload": {"keep_alive": 0}, "load": {}}.items():
        for path, send in {
            "/api/generate": generate(**fields),
            "/api/chat": chat(messages=[], **fields),
        }.items():
            reason = repeats.free(f"{path}, to {command} the model", send).parts[0].done_reason
            repeats.report.expect(reason == command, f"Ollama takes that call as `{command}` ({reason})")
        repeats.free(f"/api/embed, to {command} the model", call(client.embed, model="minilm", **fields))


def usage(last: object) -> int:
    return sum(getattr(last, count, None) or 0 for count in ("prompt_eval_count", "eval_count"))
