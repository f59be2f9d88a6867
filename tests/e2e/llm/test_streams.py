"""Streams and compressed answers on their way through."""

import asyncio
import gzip
import json
import zlib

import httpx
import pytest
from harness import Answer, eventually
from harness.tenant import BUDGET
from harness.wire import (
    DONE,
    chat_chunk,
    chat_completion,
    chat_request,
    chat_stream,
    chat_usage,
    event,
    line,
    ndjson,
    sse,
)

pytestmark = pytest.mark.asyncio(loop_scope="session")

IDENTITY, GZIP = {"accept-encoding": "identity"}, {"accept-encoding": "gzip"}
CHAT = "openai-chat"
STREAM = chat_stream(42, "堰 is ", "a weir 🌊")
LINES = [line(response="A weir", done=False), line(done=True, prompt_eval_count=40, eval_count=2)]


@pytest.mark.parametrize(
    ("api", "framed", "chunks", "compressed", "headers"),
    [
        pytest.param(CHAT, sse, STREAM, False, IDENTITY, id="sse"),
        pytest.param("ollama", ndjson, LINES, False, IDENTITY, id="ndjson"),
        pytest.param(CHAT, sse, STREAM, True, IDENTITY, id="inflated"),
        pytest.param(CHAT, sse, STREAM, True, GZIP, id="gzip"),
    ],
)
async def test_no_chunk_is_held_back(account, origin, api, framed, chunks, compressed, headers):
    """The backend sends each half of an event only when the client has all that came before."""
    halves = [half for chunk in chunks for half in (chunk[:9], chunk[9:])]
    gates = [asyncio.Event() for _ in halves]
    origin.script(
        framed(*(step for pair in zip(halves, gates, strict=True) for step in pair), gzip=compressed)
    )
    async with asyncio.timeout(20), account.stream(api, chat_request(), headers) as response:
        arriving = response.aiter_bytes()
        for half, gate in zip(halves, gates, strict=True):
            received = b""
            while len(received) < len(half):
                received += await anext(arriving)
            assert received == half
            gate.set()
        assert [rest async for rest in arriving if rest] == []
    assert (await account.ask(api, chat_request())).body == b"".join(chunks)
    assert len(origin.calls) == 1
    await account.settles_at(42)


async def test_a_stream_sent_byte_by_byte_is_charged_and_stored_the_same(account, origin):
    whole = event({"choices": [{"delta": {"content": "堰🌊"}, "finish_reason": "stop"}]})
    whole += event({"usage": {"total_tokens": 42}}) + DONE
    origin.script(sse(*(bytes([byte]) for byte in whole)))
    assert [(await account.ask(CHAT)).body for _ in range(2)] == [whole] * 2
    assert len(origin.calls) == 1
    await account.settles_at(42)


async def test_a_replay_keeps_fields_that_no_preset_knows(account, origin):
    call = {"index": 0, "function": {"arguments": '{"a":'}}
    end = {"function": {"arguments": "1}"}}
    chunks = [
        chat_chunk(reasoning_content="Think.", invented={"big": 2**70}),
        chat_chunk(tool_calls=[call]),
        b"id: 7\nretry: 10\n: a comment\n\n",
        chat_chunk(tool_calls=[call | {"index": 1}]),
        chat_chunk("tool_calls", tool_calls=[call | end, end | {"index": 1}]),
        DONE,
    ]
    origin.script(sse(*chunks, headers={"cache-control": "no-cache"}))
    assert [(await account.ask(CHAT)).body for _ in range(2)] == [b"".join(chunks)] * 2
    assert len(origin.calls) == 1


async def test_the_framing_of_a_hit_is_the_one_that_was_asked_for(account, origin):
    plain = Answer(chat_completion(1, content="A weir"))
    origin.default = lambda call: sse(*STREAM) if json.loads(call.body)["stream"] else plain
    for stream, content_type in [(True, "text/event-stream"), (False, "application/json")] * 2:
        assert (await account.ask(CHAT, chat_request(stream=stream))).headers["content-type"] == content_type
    assert len(origin.calls) == 2


async def test_a_client_that_leaves_on_the_last_event_has_had_a_whole_answer(account, origin):
    origin.script(sse(*STREAM, asyncio.Event()))
    async with account.stream(CHAT, chat_request()) as response:
        async for text in response.aiter_lines():
            if "[DONE]" in text:
                break
    assert (await account.ask(CHAT, chat_request())).body == b"".join(STREAM)
    await account.settles_at(42)


LARGE = {
    "plain": Answer(chat_completion(4242, content="weir " * 600_000)),
    "many events": sse(chat_chunk(content="weir") * 10_000, *chat_stream(4242)),
    "one event": sse(*chat_stream(4242, "weir " * 600_000)),
    "gzip": Answer(chat_completion(4242, content="weir " * 600_000), gzip=True),
}


@pytest.mark.parametrize("kind", LARGE)
async def test_an_answer_too_large_to_store_arrives_whole_and_its_usage_is_counted(account, origin, kind):
    answer = LARGE[kind]
    origin.script(answer)
    reply = await account.ask(CHAT, headers=IDENTITY, http2=answer.gzip)
    assert reply.body == (b"".join(answer.chunks) if answer.chunks else json.dumps(answer.body).encode())
    await account.settles_at(4242)
    assert (await account.ask(CHAT)).outcome == "miss"


async def raw(account, question, headers):
    async with account.stream(CHAT, chat_request(question), headers) as response:
        body = b"".join([chunk async for chunk in response.aiter_raw()])
    return response.headers.get("content-encoding"), body


async def test_no_client_gets_an_encoding_that_it_did_not_accept(account, origin):
    completion = chat_completion(10, content="A weir")
    origin.default = Answer(completion, gzip=True)
    body = json.dumps(completion).encode()
    refusing = ["identity", "", "br", "gzip;q=0", "br, gzip; q=0.0", "*;q=0, identity", "*, gzip;q=0"]
    for accepted in refusing:
        assert await raw(account, accepted, {"accept-encoding": accepted}) == (None, body), accepted

    encoding, packed = await raw(account, "accepted", {"accept-encoding": "br, GZIP;q=0.5"})
    assert (encoding, gzip.decompress(packed)) == ("gzip", body)
    assert await raw(account, "accepted", IDENTITY) == (None, body)

    assert {call.headers["accept-encoding"] for call in origin.calls} == {"identity"}
    await account.settles_at(10 * (len(refusing) + 1))


async def test_a_waiter_can_read_an_answer_that_its_filler_got_compressed(account, origin):
    gate = asyncio.Event()
    origin.script(sse(*STREAM, gzip=True, gate=gate))
    filler = account.start(CHAT, chat_request("q"), headers=GZIP)
    await eventually(lambda: origin.calls)
    waiter = asyncio.create_task(raw(account, "q", IDENTITY))
    gate.set()
    assert (await filler).headers["content-encoding"] == "gzip"
    assert await waiter == (None, b"".join(STREAM))
    assert len(origin.calls) == 1


PACKED = gzip.compress(json.dumps(chat_completion(10, content="A weir")).encode())


def past_the_bound():
    packer = zlib.compressobj(1, wbits=31)
    return b"".join(packer.compress(b" " * (1 << 20)) for _ in range(33)) + packer.flush()


UNREADABLE = {
    "truncated": lambda: PACKED[:-12],
    "wrong checksum": lambda: PACKED[:-8] + bytes(4) + PACKED[-4:],
    "not gzip": lambda: b'{"answer": "A weir"}',
    "past 32 MiB": past_the_bound,
}


@pytest.mark.parametrize("kind", UNREADABLE)
async def test_unreadable_gzip_is_never_stored_or_passed_off_as_whole(account, origin, kind):
    body = UNREADABLE[kind]()
    origin.default = Answer(body, headers={"content-encoding": "gzip"})
    assert await raw(account, "q", GZIP) == ("gzip", body)
    await account.settles_at(1000, BUDGET)
    # What had been inflated is charged by its size, which can leave the tenant in debt.
    with pytest.raises(httpx.TransportError):
        await raw(account, "q", IDENTITY | {"x-plan": "unmetered"})
    assert len(origin.calls) == 2


async def test_another_encoding_passes_to_a_client_that_accepts_it_and_is_not_stored(account, origin):
    body = zlib.compress(chat_usage(5))
    origin.default = Answer(body, headers={"content-encoding": "deflate"})
    for _ in range(2):
        assert await raw(account, "q", {"accept-encoding": "deflate"}) == ("deflate", body)
    assert len(origin.calls) == 2
    await account.settles_at(2000, 2100)
