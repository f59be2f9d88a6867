"""A stand-in for OpenAI and Anthropic that keeps its own bill, by arithmetic of its own."""

import json
import random
from collections import Counter
from decimal import Decimal

from rig.backend import Answer

from harness.policy import policy
from harness.wire import DONE, chat_chunk, event, message, sse, typed

PRICES = [
    {"model": "*", "input": 50, "output": 150},
    {"model": "gpt-mini", "input": 0.15, "cached_input": 0.075, "output": 0.6},
    {"model": "claude-small", "input": 1, "cached_input": 0.1, "cache_write": 1.25, "output": 5},
]
POLICY = policy(
    prices=PRICES,
    limits={"month": {"spend": 100, "each": "month"}},
    routes=[
        {"name": name, "match": {"path": path}, "api": api, "limits": ["month"]}
        for name, path, api in [
            ("chat", "/v1/chat/completions", "openai-chat"),
            ("messages", "/v1/messages", "anthropic-messages"),
        ]
    ],
)
TOOL_CALL = {"id": "call_1", "type": "function", "function": {"name": "level", "arguments": "{}"}}


def cost(*counts_and_prices):
    return sum(count * Decimal(price) for count, price in counts_and_prices) / 1_000_000


class Provider:
    """Its models reason unseen. With a `pace` in tokens a second, an answer takes its time."""

    def __init__(self, pace=None):
        self.bills, self._pace, self._random = Counter(), pace, random.Random(1)

    def __call__(self, call):
        asked = call.json
        plain, cached, written, output = (self._random.randrange(200, 400) for _ in range(4))
        calls_tool = "tools" in asked and len(asked["messages"]) < 5
        if call.path.endswith("/messages"):
            bill = cost((plain, "1"), (cached, "0.1"), (written, "1.25"), (output, "5"))
            prompt = {
                "input_tokens": plain,
                "cache_read_input_tokens": cached,
                "cache_creation_input_tokens": written,
            }
            whole, chunks = anthropics(prompt, output, calls_tool)
        else:
            bill = cost((plain, "0.15"), (cached, "0.075"), (output, "0.6"))
            usage = {
                "prompt_tokens": plain + cached,
                "completion_tokens": output,
                "total_tokens": plain + cached + output,
                "prompt_tokens_details": {"cached_tokens": cached},
                "completion_tokens_details": {"reasoning_tokens": output - 4},
            }
            whole, chunks = openais(usage, asked, calls_tool)
        self.bills[call.headers["x-tenant-id"]] += bill
        delay = output / self._pace if self._pace else 0
        return sse(*chunks, delay=delay) if asked.get("stream") else Answer(whole, delay=delay)


def openais(usage, asked, calls_tool):
    head = {"id": "chatcmpl-1", "created": 1, "model": "gpt-mini-2026-07-18"}
    said = {"tool_calls": [TOOL_CALL | {"index": 0}]} if calls_tool else {"content": "A low dam."}
    ending = "tool_calls" if calls_tool else "stop"
    choice = {"index": 0, "message": {"role": "assistant", **said}, "finish_reason": ending}
    parts = [chat_chunk(role="assistant", **said), chat_chunk(ending)]
    chunks = [event(json.loads(part[5:]) | head) for part in parts]
    if (asked.get("stream_options") or {}).get("include_usage"):
        chunks.append(event(head | {"object": "chat.completion.chunk", "choices": [], "usage": usage}))
    return head | {"object": "chat.completion", "choices": [choice], "usage": usage}, [*chunks, DONE]


def anthropics(prompt, output, calls_tool):
    model = {"model": "claude-small-20260514"}
    use = {"type": "tool_use", "id": "toolu_1", "name": "level", "input": {}}
    block, ending = (use, "tool_use") if calls_tool else ({"type": "text", "text": "A low dam."}, "end_turn")
    chunks = [
        typed("message_start", message=message([], None, **prompt, output_tokens=1) | model),
        typed("content_block_start", index=0, content_block=block),
        typed("content_block_stop", index=0),
        typed("message_delta", delta={"stop_reason": ending}, usage={"output_tokens": output}),
        typed("message_stop"),
    ]
    return message([block], ending, **prompt, output_tokens=output) | model, chunks
