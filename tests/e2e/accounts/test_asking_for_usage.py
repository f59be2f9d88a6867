"""A chat stream is asked for its usage, and its client sees only the stream that it asked for."""

import asyncio
import json

import openai
import pytest
import pytest_asyncio
from harness import Answer, Backend, eventually
from harness.billing import POLICY, Customer, chat_route
from harness.stack import Stack
from harness.tenant import new_tenant
from harness.wire import DONE, chat_chunk, chat_request, chat_usage, sse

pytestmark = pytest.mark.asyncio(loop_scope="session")

TEXT = [chat_chunk(content="A low dam."), chat_chunk("stop")]
UNASKED, ASKED = b"".join([*TEXT, DONE]), b"".join([*TEXT, chat_usage(600), DONE])
ROUTES = {
    "cached": {},
    "live": {"cache": {"live": True}},
    "free": {"cache": None, "limits": ["rpm"]},
    "silent": {"ask_for_usage": False},
}


def policy(*names, **top):
    routes = [
        chat_route(name, "month", cache=ROUTES[name].get("cache", ()))
        | {key: value for key, value in ROUTES[name].items() if key != "cache"}
        | {"match": {"path": f"/{name}/chat/completions"}}
        for name in names
    ]
    return POLICY | {"routes": routes} | top


def is_asked(call):
    return (call.json.get("stream_options") or {}).get("include_usage") is True


def streaming(size=1000, **options):
    def answer(call):
        whole = ASKED if is_asked(call) else UNASKED
        return sse(*(whole[start : start + size] for start in range(0, len(whole), size)), **options)

    return answer


def refusing(error):
    return lambda call: (
        Answer({"error": {"message": error}}, status=422) if is_asked(call) else streaming()(call)
    )


@pytest_asyncio.fixture(scope="module", loop_scope="session")
async def site(tmp_path_factory):
    async with Backend() as backend, Stack(tmp_path_factory.mktemp("asking"), backend) as stack:
        yield await stack.up(policy(*ROUTES), workers=2), backend


@pytest.fixture
def origin(site):
    site[1].reset()
    site[1].default = streaming()
    return site[1]


@pytest.fixture
def acme(site):
    return Customer(site[0], new_tenant())


async def stream(customer, text="What is a weir?", route="cached", **fields):
    return await customer.chat(
        text, f"{route}/chat/completions", **{"stream": True, "max_tokens": 400} | fields
    )


@pytest.mark.parametrize("route", ["cached", "live", "free"])
@pytest.mark.parametrize(
    "answer", [streaming(), streaming(17), streaming(gzip=True)], ids=["whole", "split", "gzip"]
)
async def test_the_usage_is_charged_and_neither_a_miss_nor_a_hit_shows_it(origin, acme, route, answer):
    origin.default = answer
    replies = [await stream(acme, route=route) for _ in range(2)]
    assert [reply.body for reply in replies] == [UNASKED] * 2
    calls = 2 if route == "free" else 1
    totals = await acme.totals(2)
    assert (len(origin.calls), totals["output_tokens"], totals["estimated_spend"]) == (calls, 300 * calls, 0)
    sent = chat_request(stream=True, max_tokens=400, stream_options={"include_usage": True})
    assert origin.calls[0].json == sent


async def test_followers_of_a_live_stream_do_not_see_it(origin, acme):
    origin.script(sse(TEXT[0], gate := asyncio.Event(), TEXT[1], chat_usage(600), DONE))
    crowd = asyncio.gather(*(stream(acme, route="live") for _ in range(6)))
    await acme.counted("route.live.event.follow")
    gate.set()
    assert ({reply.body for reply in await crowd}, len(origin.calls)) == ({UNASKED}, 1)


@pytest.mark.parametrize(
    ("options", "seen"),
    [
        ('{"include_usage": true}', ASKED),
        ('{"include_usage": false, "include_obfuscation": false}', UNASKED),
        ("{ }", UNASKED),
        ("null", UNASKED),
    ],
    ids=["asked", "declined", "empty", "null"],
)
async def test_a_clients_own_options_and_every_other_byte_stay(origin, acme, options, seen):
    start = ' {"model": "m", "seed": 1.50, "messages": [{"content": "\\u00e9"}], "stream_options" : '
    end = ', "stream": true, "max_tokens": 400}'
    assert (await acme.ask("cached/chat/completions", (start + options + end).encode())).body == seen
    [call] = origin.calls
    assert (call.body.startswith(start.encode()), call.body.endswith(end.encode())) == (True, True)
    assert call.json["stream_options"] == (json.loads(options) or {}) | {"include_usage": True}


async def test_a_body_past_max_body_is_asked_too_and_a_route_can_decline(origin, acme):
    assert (await stream(acme, "word " * 200_000)).body == UNASKED
    assert (await stream(acme, route="silent")).body == UNASKED
    assert [is_asked(call) for call in origin.calls] == [True, False]


async def test_without_held_headers_the_edit_arrives_whole(tmp_path, origin):
    async with Stack(tmp_path, origin) as stack:
        acme = Customer(await stack.up(policy("cached", hold_headers=False)), "acme")
        assert (await stream(acme)).body == UNASKED
        await acme.spent("0.3")


@pytest.mark.parametrize("route", ["cached", "live"])
async def test_a_backend_that_refuses_is_remembered_for_that_tenant_alone(site, origin, acme, route):
    origin.default = refusing("Extra inputs are not permitted")
    url, headers = f"http://{site[0].listen}/{route}", {"x-tenant-id": acme.name}
    async with openai.AsyncOpenAI(base_url=url, api_key="none", default_headers=headers) as client:
        for number in range(3):
            chunks = await client.chat.completions.create(**chat_request(f"question {number}", stream=True))
            assert [chunk.choices[0].delta.content async for chunk in chunks] == ["A low dam.", None]
    assert [is_asked(call) for call in origin.calls] == [True, False, False, False]
    totals = await acme.totals(4)
    assert (totals["failed"], totals["estimated_spend"]) == (1, totals["spend"])
    assert (await stream(Customer(site[0], new_tenant()), route=route)).status == 422


async def test_a_client_that_never_retries_is_served_once_the_error_has_named_the_cause(origin, acme):
    origin.default = refusing("stream_options: Extra inputs are not permitted")
    assert [(await stream(acme, number)).status for number in range(3)] == [422, 200, 200]


async def test_a_clients_own_mistake_does_not_end_the_asking(origin, acme):
    origin.script(*[Answer({"error": {"message": "The prompt is too long."}}, status=400)] * 2)
    replies = [await stream(acme, text) for text in ("wrong", "wrong", "right")]
    assert [reply.headers.get("x-should-retry") for reply in replies] == ["true", None, None]
    await eventually(lambda: [is_asked(call) for call in origin.calls] == [True, False, True])


async def test_nor_does_an_error_about_the_clients_own_options(origin, acme):
    origin.script(Answer({"error": {"message": "stream_options.foo is unknown"}}, status=400))
    assert (await stream(acme, "wrong", stream_options={"foo": 1})).status == 400
    await stream(acme, "right")
    assert is_asked(origin.calls[-1])
