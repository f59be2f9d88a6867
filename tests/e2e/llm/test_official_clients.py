"""The `openai` and `anthropic` packages, given only a base URL and the tenant's header."""

import asyncio

import pytest
import pytest_asyncio
from harness import Answer
from harness.wire import (
    DONE,
    chat_chunk,
    chat_completion,
    chat_request,
    chat_stream,
    chat_usage,
    message,
    message_stream,
    sse,
    text_block,
    typed,
)

pytestmark = pytest.mark.asyncio(loop_scope="session")

ARGUMENTS = '{"river": "Thames"}'
SCHEMA = {"type": "object", "properties": {"river": {"type": "string"}}}
FUNCTION = {"type": "function", "function": {"name": "level", "parameters": SCHEMA}}
TOOL_CALL = {"id": "call_1", "type": "function", "function": {"name": "level", "arguments": ARGUMENTS}}
TOOL_USE = {"type": "tool_use", "id": "toolu_1", "name": "level", "input": {"river": "Thames"}}
TEXT = {"type": "text", "text": "堰 is a weir."}
COMPLETION = Answer(chat_completion(30, content=TEXT["text"]))
MESSAGE = Answer(message([TEXT], "end_turn", input_tokens=20, output_tokens=10))


# Importing either package takes seconds, which only these tests should pay.
@pytest_asyncio.fixture(loop_scope="session")
async def openai(account):
    from openai import AsyncOpenAI

    url, tenant = f"http://{account.gateway.listen}/v1", {"x-tenant-id": account.name}
    async with AsyncOpenAI(base_url=url, api_key="key", default_headers=tenant) as client:
        yield client


@pytest_asyncio.fixture(loop_scope="session")
async def anthropic(account):
    from anthropic import AsyncAnthropic

    url, tenant = f"http://{account.gateway.listen}", {"x-tenant-id": account.name}
    async with AsyncAnthropic(base_url=url, api_key="key", default_headers=tenant) as client:
        yield client


async def on_miss_and_hit(origin, answer, ask):
    calls = len(origin.calls)
    origin.script(answer)
    miss, hit = await ask(), await ask()
    assert len(origin.calls) == calls + 1
    assert miss == hit
    return hit


async def test_openai_chat(openai, account, origin):
    create = openai.chat.completions.create
    plain = await on_miss_and_hit(origin, COMPLETION, lambda: create(**chat_request()))
    assert plain.choices[0].message.content == TEXT["text"]

    calling = Answer(chat_completion(40, "tool_calls", content=None, tool_calls=[TOOL_CALL]))
    called = await on_miss_and_hit(origin, calling, lambda: create(**chat_request(tools=[FUNCTION])))
    assert called.choices[0].message.tool_calls[0].function.arguments == ARGUMENTS
    await account.settles_at(70)


async def test_openai_chat_streamed(openai, account, origin):
    async def chunks():
        return [chunk async for chunk in await openai.chat.completions.create(**chat_request(stream=True))]

    *texts, last = await on_miss_and_hit(origin, sse(*chat_stream(30, "堰 is ", "a weir.")), chunks)
    assert "".join(chunk.choices[0].delta.content for chunk in texts) == TEXT["text"]
    assert (last.choices[0].finish_reason, last.usage) == ("stop", None)

    async def assembled():
        async with openai.chat.completions.stream(**chat_request(tools=[FUNCTION])) as stream:
            return (await stream.get_final_completion()).model_dump()

    opening = TOOL_CALL | {"index": 0, "function": {"name": "level", "arguments": ARGUMENTS[:5]}}
    calling = sse(
        chat_chunk(role="assistant", tool_calls=[opening]),
        chat_chunk(tool_calls=[{"index": 0, "function": {"arguments": ARGUMENTS[5:]}}]),
        chat_chunk("tool_calls"),
        chat_usage(40),
        DONE,
    )
    called = await on_miss_and_hit(origin, calling, assembled)
    assert called["choices"][0]["message"]["tool_calls"][0]["function"]["arguments"] == ARGUMENTS
    await account.settles_at(70)


async def test_openai_responses_and_embeddings(openai, account, origin):
    output = [{"type": "message", "content": [{"type": "output_text", "text": TEXT["text"]}]}]
    response = {"object": "response", "status": "completed", "output": output, "usage": {"total_tokens": 20}}
    plain = await on_miss_and_hit(
        origin, Answer(response), lambda: openai.responses.create(model="m", input="q")
    )
    assert plain.output_text == TEXT["text"]

    async def events():
        return [event async for event in await openai.responses.create(model="m", input="q", stream=True)]

    streamed = sse(
        typed("response.output_text.delta", delta="堰"), typed("response.completed", response=response)
    )
    assert (await on_miss_and_hit(origin, streamed, events))[-1].response == plain

    vectors = Answer({"data": [{"index": 0, "embedding": [0.5, -1.0]}], "usage": {"total_tokens": 3}})
    embedded = await on_miss_and_hit(origin, vectors, lambda: openai.embeddings.create(model="m", input="q"))
    assert embedded.data[0].embedding == [0.5, -1.0]
    await account.settles_at(43)


async def test_anthropic_messages(anthropic, account, origin):
    create, request = anthropic.messages.create, chat_request(max_tokens=100)
    plain = await on_miss_and_hit(origin, MESSAGE, lambda: create(**request))
    assert plain.content[0].text == TEXT["text"]

    calling = Answer(message([TOOL_USE], "tool_use", input_tokens=25, output_tokens=15))
    tools = [{"name": "level", "input_schema": SCHEMA}]
    called = await on_miss_and_hit(origin, calling, lambda: create(**request, tools=tools))
    assert called.content[0].input == TOOL_USE["input"]
    await account.settles_at(70)


async def test_anthropic_messages_streamed(anthropic, account, origin):
    async def assembled():
        request = chat_request(max_tokens=100, tools=[{"name": "level", "input_schema": SCHEMA}])
        async with anthropic.messages.stream(**request) as stream:
            return (await stream.get_final_message()).model_dump()

    pieces = [{"type": "input_json_delta", "partial_json": piece} for piece in (ARGUMENTS[:5], ARGUMENTS[5:])]
    blocks = [text_block("堰 is ", "a weir."), [TOOL_USE | {"input": {}}, *pieces]]
    final = await on_miss_and_hit(origin, sse(*message_stream(*blocks, stop_reason="tool_use")), assembled)
    assert (final["content"][0]["text"], final["content"][1]["input"]) == (TEXT["text"], TOOL_USE["input"])
    await account.settles_at(99)


@pytest.fixture(params=["openai", "anthropic"])
def create(request, openai, anthropic, origin):
    origin.default = {"openai": COMPLETION, "anthropic": MESSAGE}[request.param]
    calls = {"openai": openai.chat.completions, "anthropic": anthropic.messages}[request.param]

    def create(plan):
        return calls.with_raw_response.create(**chat_request(max_tokens=9), extra_headers={"x-plan": plan})

    return create


async def test_a_client_waits_as_long_as_a_429_says_and_then_succeeds(create):
    """Left to itself, a client would retry after half a second and be refused again."""
    replies = await asyncio.gather(create("slow"), create("slow"))
    assert sorted((reply.status_code, reply.retries_taken) for reply in replies) == [(200, 0), (200, 1)]


async def test_a_client_does_not_retry_when_the_wait_is_too_long(create):
    await create("hourly")
    with pytest.raises(Exception, match='Rate limit "pace" exceeded') as raised:
        await create("hourly")
    assert type(raised.value).__name__ == "RateLimitError"
    assert raised.value.request.headers["x-stainless-retry-count"] == "0"
