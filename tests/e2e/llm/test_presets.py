"""Each `api` preset knows a whole answer from a broken one, and finds its usage and documents."""

import contextlib

import httpx
import pytest
from harness import Answer
from harness.wire import (
    DONE,
    chat_chunk,
    chat_completion,
    chat_request,
    chat_stream,
    chat_usage,
    event,
    line,
    message,
    message_stream,
    ndjson,
    sse,
    text_block,
    typed,
)

pytestmark = pytest.mark.asyncio(loop_scope="session")

TEXT, STOP = chat_chunk(content="A low dam."), chat_chunk("stop")
ERROR = {"error": {"message": "out of memory"}}
MESSAGE = message_stream(text_block("A low ", "dam."))
RESPONSE = {"object": "response", "status": "completed", "error": None, "usage": {"total_tokens": 52}}
RESPONSE_START = [
    typed("response.created", response=RESPONSE | {"status": "in_progress", "usage": None}),
    typed("response.output_text.delta", delta="A low dam."),
]
OLLAMA_TEXT = line(message={"content": "A low dam."}, done=False)
OLLAMA_END = {"done": True, "prompt_eval_count": 26, "eval_count": 8}
DIFY_TEXT = event({"event": "message", "answer": "A low dam.", "conversation_id": ""})
DIFY_END = {"metadata": {"usage": {"total_tokens": 61}, "retriever_resources": [{"document_id": "weirs"}]}}
RAGFLOW = {"code": 0, "data": {"answer": "A low dam.", "reference": {"chunks": [{"document_id": "weirs"}]}}}
RAGFLOW_END = event({"code": 0, "data": True})
REFERENCES = [{"reference_id": "1", "file_path": "weirs"}]
ESTIMATED = (10, 40)

WHOLE = {
    "openai-chat plain": (Answer(chat_completion(31, content="A low dam.")), 31),
    "openai-chat stream": (sse(*chat_stream(32, "A low ", "dam.")), 32),
    "openai-chat stream without usage": (sse(TEXT, STOP, DONE), ESTIMATED),
    "openai-chat two choices": (sse(TEXT, chat_chunk("length", 1), STOP, chat_usage(33), DONE), 33),
    "openai-chat comments and CRLF": (
        sse(b": ping\r\n\r\n", *(chunk.replace(b"\n", b"\r\n") for chunk in chat_stream(34, "A"))),
        34,
    ),
    "openai-responses plain": (Answer(RESPONSE), 52),
    "openai-responses stream": (sse(*RESPONSE_START, typed("response.completed", response=RESPONSE)), 52),
    "openai-embeddings plain": (Answer({"data": [{"embedding": [0.5]}], "usage": {"total_tokens": 7}}), 7),
    "anthropic-messages plain": (
        Answer(message([], "end_turn", input_tokens=20, cache_read_input_tokens=40, output_tokens=9)),
        69,
    ),
    "anthropic-messages stream": (sse(*MESSAGE), 99),
    "ollama plain": (Answer(OLLAMA_END), 34),
    "ollama stream": (ndjson(OLLAMA_TEXT, line(**OLLAMA_END)), 34),
    "dify plain": (Answer({"event": "message", **DIFY_END}), 61),
    "dify stream": (sse(b"event: ping\n\n", DIFY_TEXT, event({"event": "message_end", **DIFY_END})), 61),
    "ragflow plain": (Answer(RAGFLOW), ESTIMATED),
    "ragflow stream": (sse(event(RAGFLOW), RAGFLOW_END), ESTIMATED),
    "lightrag plain": (Answer({"response": "A low dam.", "references": REFERENCES}), ESTIMATED),
    "lightrag stream": (ndjson(line(references=REFERENCES), line(response="A low dam.")), ESTIMATED),
    "own stream": (
        sse(event({"used": ["weirs"], "cost": {"in": 5}}), event({"cost": {"out": 6}}), event({}, "end")),
        11,
    ),
    "overridden stream": (sse(TEXT, STOP, event({"billed": 77}), chat_usage(5), DONE), 77),
}

BROKEN = {
    "openai-chat": [
        sse(TEXT, STOP),
        sse(TEXT, DONE),
        sse(TEXT, STOP, DONE[:-1]),
        sse(TEXT, STOP, DONE, cut=True),
        sse(TEXT, chat_chunk(index=1, content="A"), STOP, DONE),
        sse(TEXT, event(ERROR), STOP, DONE),
        sse(TEXT, b'error: {"code":500}\n\n', STOP, DONE),
        sse(TEXT, chat_chunk("error"), DONE),
        sse(TEXT, b'data: {"choices":\n\n', STOP, DONE),
        Answer(ERROR),
        Answer(b'{"choices": ['),
        Answer(b"<html>Bad gateway</html>", headers={"content-type": "text/html"}),
    ],
    "openai-responses": [
        sse(*RESPONSE_START),
        sse(*RESPONSE_START, typed("response.failed", response={"status": "failed"})),
        sse(*RESPONSE_START, typed("response.incomplete", response={"status": "incomplete"})),
        sse(typed("error", code="server_error"), typed("response.completed", response=RESPONSE)),
        Answer(RESPONSE | {"status": "incomplete"}),
        Answer(RESPONSE | {"status": "queued"}),
        Answer(RESPONSE | {"conversation": {"id": "new"}}),
    ],
    "openai-embeddings": [Answer(ERROR), Answer({"data": [{"embedding": [0.5]}]}, cut=True)],
    "anthropic-messages": [
        sse(*MESSAGE[:-1]),
        sse(*MESSAGE[:-1], typed("error", **ERROR), MESSAGE[-1]),
        Answer({"type": "error", **ERROR}),
    ],
    "ollama": [
        ndjson(OLLAMA_TEXT),
        ndjson(OLLAMA_TEXT, line(**OLLAMA_END)[:-5]),
        ndjson(OLLAMA_TEXT, line(error="out of memory"), line(**OLLAMA_END)),
        Answer({"error": "out of memory"}),
        Answer({"message": {"content": "A low"}, "done": False}),
    ],
    "dify": [
        sse(DIFY_TEXT),
        sse(DIFY_TEXT, event({"event": "error", "status": 400}), event({"event": "message_end", **DIFY_END})),
        sse(DIFY_TEXT, event({"event": "message_end", "conversation_id": "new", **DIFY_END})),
        Answer({"conversation_id": "new", **DIFY_END}),
    ],
    "ragflow": [
        sse(event(RAGFLOW)),
        sse(event({"code": 500, "message": "failed"}), RAGFLOW_END),
        sse(event({"code": 0, "data": {"answer": "**ERROR**: no model"}}), RAGFLOW_END),
        sse(event({"code": 0, "data": RAGFLOW["data"] | {"session_id": "new"}}), RAGFLOW_END),
        Answer({"code": 102, "message": "no such chat"}),
    ],
    "lightrag": [
        ndjson(line(references=REFERENCES), line(response="A low"), cut=True),
        ndjson(line(references=REFERENCES), line(response="A low")[:-3]),
        ndjson(line(references=REFERENCES), line(error="failed")),
        ndjson(),
    ],
    "own": [sse(event({"used": ["weirs"]})), sse(event({}, "error"), event({}, "end"))],
    "overridden": [sse(TEXT, DONE), sse(TEXT, event(ERROR), STOP, DONE)],
    "no-end": [sse(TEXT, STOP, DONE)],
}


@pytest.mark.parametrize("case", WHOLE)
async def test_a_whole_answer_is_charged_once_and_replayed_byte_for_byte(account, origin, case):
    api, (answer, tokens) = case.split()[0], WHOLE[case]
    origin.script(answer)
    miss, hit = await account.ask(api, chat_request()), await account.ask(api, chat_request())
    assert (miss.outcome, hit.outcome) in [("miss", "hit"), ("miss", "collapsed")]
    assert miss.body == hit.body == (b"".join(answer.chunks) if answer.chunks else answer.content(None))
    assert miss.headers["content-type"] == hit.headers["content-type"]
    await account.settles_at(*(tokens if tokens is ESTIMATED else [tokens]))


@pytest.mark.parametrize("api", BROKEN)
async def test_a_broken_answer_passes_through_and_is_not_stored(account, origin, api):
    stored = []
    for number, answer in enumerate(BROKEN[api]):
        origin.reset()
        origin.script(answer)
        with pytest.raises(httpx.RemoteProtocolError) if answer.cut else contextlib.nullcontext():
            reply = await account.ask(api, chat_request(str(number)))
            assert reply.body == (answer.content(None) if answer.chunks is None else b"".join(answer.chunks))
        if (await account.ask(api, chat_request(str(number)))).outcome != "miss":
            stored.append(answer)
    assert not stored


async def test_presets_find_the_documents_that_a_purge_names(account, origin):
    cases = [case for case in WHOLE if case.split()[0] in ("dify", "ragflow", "lightrag", "own")]

    async def outcomes():
        found = set()
        for case in cases:
            origin.default = WHOLE[case][0]
            found.add((await account.ask(case.split()[0], case)).outcome)
        return found

    assert await outcomes() == {"miss"}
    await account.gateway.purge(tenant=account.name, documents=["dams"])
    assert await outcomes() == {"hit"}
    await account.gateway.purge(tenant=account.name, documents=["weirs"])
    assert await outcomes() == {"miss"}


async def test_anthropics_version_and_beta_headers_are_in_the_key(account, origin):
    for headers in [{}, {"anthropic-version": "2023-06-01"}, {"anthropic-beta": "new"}]:
        assert (await account.ask("anthropic-messages", headers=headers)).outcome == "miss"
