"""Answers that look whole and successful, and must not be replayed."""

import pytest
from harness import Answer
from harness.wire import chat_completion, chat_request, chat_stream, event, response, sse

pytestmark = pytest.mark.asyncio(loop_scope="session")

BROKEN_CALL = {"id": "c", "type": "function", "function": {"name": "weather", "arguments": '{"city": "Os'}}
SENT_MAIL = response()
SENT_MAIL["output"].insert(0, {"type": "mcp_call", "name": "send_mail", "arguments": "{}", "output": "sent"})
CASES = {
    "broken arguments": (
        "openai-chat",
        chat_request(),
        Answer(chat_completion(9, "tool_calls", tool_calls=[BROKEN_CALL])),
    ),
    "an event that is no JSON": (
        "openai-chat",
        chat_request(stream=True),
        sse(event(": keepalive"), *chat_stream(9, "A")),
    ),
    "a vector of zeros": ("openai-embeddings", {"input": "a"}, Answer({"data": [{"embedding": [0, 0]}]})),
    "a tool that has acted": ("openai-responses", {"input": "Mail it."}, Answer(SENT_MAIL)),
    "a tool that may act": ("openai-responses", {"tools": [{"type": "mcp"}]}, Answer(response())),
    "a delete": ("under-json/collections/c/points/delete", {"points": [1]}, Answer({"status": "ok"})),
    "a user's name": ("anonymous", {"input": "?", "user": "ann"}, Answer(response(user="ann"))),
}


@pytest.mark.parametrize(("route", "request_", "answer"), CASES.values(), ids=CASES)
async def test_each_repeat_reaches_the_backend(account, origin, route, request_, answer):
    origin.default = answer
    assert [(await account.ask(route, request_)).status for _ in range(3)] == [200] * 3
    assert len(origin.calls) == 3
