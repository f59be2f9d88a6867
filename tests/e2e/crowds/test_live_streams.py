"""Everyone who asks the same question watches the same stream, on two gateways with a bridge each."""

import asyncio
import contextlib
from types import SimpleNamespace

import anthropic
import httpx
import openai
import pytest
import pytest_asyncio
from harness import Answer, Backend, eventually, policy
from harness.crowd import until_open
from harness.stack import Stack
from harness.tenant import BALANCE, TOKEN_LIMIT, Account, Tenant, new_tenant, route
from harness.wire import DONE, chat_chunk, chat_request, chat_stream, event, message_stream, sse, text_block

pytestmark = pytest.mark.asyncio(loop_scope="module")

ASKED = chat_request(stream=True)
CHUNKS = chat_stream(70, "A low ", "dam.")


def live(name, api="openai-chat", limits=("tokens",)):
    return route(name, api=api, limits=list(limits), cache={"live": True}) | {"match": {"prefix": f"/{name}"}}


POLICY = policy(
    limits={"tokens": TOKEN_LIMIT, "slots": {"concurrent": 2, "queue": {"wait": "60s"}}},
    routes=[
        live("chat"),
        live("v1", "anthropic-messages"),
        live("queued", limits=["tokens", "slots"]),
        BALANCE,
    ],
)


class Viewer:
    """Reads a response as it comes. `whole` says how it ended."""

    def __init__(self, tenant, **options):
        self.seen, self.response = b"", None
        self.whole = asyncio.create_task(self._read(tenant, options))

    async def _read(self, tenant, options):
        with contextlib.suppress(httpx.TransportError):
            async with tenant.stream("chat", ASKED, **options) as self.response:
                async for chunk in self.response.aiter_bytes():
                    self.seen += chunk
            return True
        return False

    async def sees(self, chunk):
        await eventually(lambda: chunk in self.seen)
        return self

    @property
    def follows(self):
        return self.response.headers["cache-status"] == "ragweir; fwd=uri-miss; collapsed"


def held_after_first(backend, *rest, **options):
    """The next call stops after its first event, until the result is set."""
    backend.script(sse(CHUNKS[0], gate := asyncio.Event(), *(rest or CHUNKS[1:]), **options))
    return gate


async def start_fleet(stack):
    redis = await stack.redis()
    bridges = [await stack.bridge(redis, env={"RAGWEIR_ENCRYPTION_KEY": "ab" * 32}) for _ in range(2)]
    gateways = await asyncio.gather(*(stack.envoy(stack.envoy_config(POLICY), bridge) for bridge in bridges))
    return SimpleNamespace(redis=redis, bridges=bridges, gateways=gateways, backend=stack.backend)


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def fleet(tmp_path_factory):
    async with Backend() as backend, Stack(tmp_path_factory.mktemp("live"), backend) as stack:
        yield await start_fleet(stack)


@pytest.fixture
def near(fleet):
    fleet.backend.reset()
    return Account(fleet.gateways[0], new_tenant())


async def test_followers_get_the_stream_so_far_and_the_rest_whoever_leaves(fleet, origin, near, far):
    await near.open(origin)
    gate = held_after_first(origin, headers={"x-request-id": "first's own"})
    first = await Viewer(near, headers={"traceparent": "00-ab", "ragweir-call": "7"}).sees(CHUNKS[0])
    followers = [Viewer(tenant) for tenant in [near, far] * 10]
    await asyncio.gather(*(follower.sees(CHUNKS[0]) for follower in followers))
    assert (first.response.headers["x-request-id"], first.follows) == ("first's own", False)
    assert (origin.calls[-1].headers["traceparent"], "ragweir-call" in origin.calls[-1].headers) == (
        "00-ab",
        False,
    )
    for follower in followers:
        headers = follower.response.headers
        assert follower.follows
        assert "x-ratelimit-remaining-tokens" in headers
        assert (headers["content-type"], headers["ragweir-key"]) == (
            "text/event-stream",
            first.response.headers["ragweir-key"],
        )
        assert not {"x-request-id", "ragweir-live"} & set(headers)
    stored = [
        value for key in fleet.redis.client.keys("ragweir:live:*") for value in fleet.redis.client.hvals(key)
    ]
    assert stored
    assert not any(b"A low" in value for value in stored)

    for leaving in first, *followers[::2]:
        leaving.whole.cancel()
    # Only the call is left, on its internal listener.
    await until_open(near.gateway, 1)
    gate.set()
    assert all([await follower.whole and follower.seen == b"".join(CHUNKS) for follower in followers[1::2]])
    assert (await far.until("hit", "chat", ASKED)).body == b"".join(CHUNKS)
    assert len(origin.calls) == 2
    await near.settles_at(70)
    await near.counted("route.chat.event.tokens-saved", 10 * 70)
    await far.counted("route.chat.event.tokens-saved", 11 * 70)


async def test_the_call_is_cancelled_and_charged_when_the_last_client_has_gone(origin, near, far):
    await near.open(origin)
    for tenants in [near], [near, far]:
        held_after_first(origin)
        cancelled = await near.gateway.statistic("backend.upstream_cx_destroy_local_with_active_rq")
        for viewer in [await Viewer(tenant).sees(CHUNKS[0]) for tenant in tenants]:
            viewer.whole.cancel()
        await near.gateway.until_statistic("backend.upstream_cx_destroy_local_with_active_rq", cancelled + 1)
        await eventually(lambda: is_refunded(near))


async def is_refunded(account):
    """Each call had reserved over 1,000 tokens, and pays 100 for each second that it was open."""
    return 0 < await account.spent() < 1000


async def test_the_official_clients_follow(origin, near, far):
    async def read_openai(tenant, texts):
        async with openai.AsyncOpenAI(base_url=f"http://{tenant.gateway.listen}", **settings) as client:
            async for chunk in await client.chat.completions.create(**ASKED):
                texts += [choice.delta.content or "" for choice in chunk.choices]

    async def read_anthropic(tenant, texts):
        async with (
            anthropic.AsyncAnthropic(base_url=f"http://{tenant.gateway.listen}", **settings) as client,
            client.messages.stream(**chat_request(max_tokens=9)) as stream,
        ):
            async for text in stream.text_stream:
                texts.append(text)

    settings = {
        "api_key": "none",
        "max_retries": 0,
        "default_headers": {"x-tenant-id": near.name, "host": "rag.test"},
    }
    for read, events, pause in (
        (read_openai, CHUNKS, 1),
        (read_anthropic, message_stream(text_block("A low ", "dam.")), 4),
    ):
        origin.script(sse(*events[:pause], gate := asyncio.Event(), *events[pause:]))
        texts = [[], [], []]
        readers = asyncio.gather(*map(read, [near, near, far], texts))
        await eventually(lambda texts=texts: all(texts))
        gate.set()
        await readers
        assert ["".join(each) for each in texts] == ["A low dam."] * 3
    assert len(origin.calls) == 2


@pytest.mark.parametrize(
    ("rest", "cut", "first_is_whole"),
    [
        ([CHUNKS[1]], True, False),
        ([CHUNKS[1]], False, False),
        (CHUNKS[1:-1], False, True),
        ([event({"error": {"message": "personal"}}), DONE], False, None),
        ([event({"session_id": "personal"}), *CHUNKS[1:]], False, True),
    ],
)
async def test_a_stream_that_breaks_or_turns_personal_is_broken_for_each_follower(
    origin, near, far, rest, cut, first_is_whole
):
    gate = held_after_first(origin, *rest, cut=cut)
    first, *followers = [await Viewer(tenant).sees(CHUNKS[0]) for tenant in (near, near, far)]
    gate.set()
    assert [(await viewer.whole, b"personal" in viewer.seen) for viewer in followers] == [(False, False)] * 2
    assert first_is_whole in (await first.whole, None)
    assert cut or rest[0] in first.seen
    origin.script(sse(*CHUNKS))
    assert (await far.ask("chat", ASKED)).body == b"".join(CHUNKS)


async def test_nobody_joins_after_a_purge_as_another_tenant_or_on_a_cookie(origin, near, far):
    gate = held_after_first(origin)
    origin.default = sse(*chat_stream(9, "New"))
    first = await Viewer(near).sees(CHUNKS[0])
    assert b"New" in (await Tenant(far.gateway, new_tenant()).ask("chat", ASKED)).body
    await near.gateway.purge(tenant=near.name, documents=["41"])
    late = [Viewer(tenant) for tenant in (near, far)]
    await until_open(far.gateway, 1)
    await asyncio.sleep(0.3)
    gate.set()
    assert await first.whole
    assert [(await viewer.whole, b"New" in viewer.seen, b"A low" in viewer.seen) for viewer in late] == [
        (True, True, False)
    ] * 2

    near.name = far.name = new_tenant()
    gate = held_after_first(origin, headers={"set-cookie": "user=ann"})
    first = await Viewer(near).sees(CHUNKS[0])
    assert b"New" in (await far.ask("chat", ASKED)).body
    gate.set()
    assert (await first.whole, first.response.headers["set-cookie"]) == (True, "user=ann")


@pytest.mark.parametrize(
    "answer",
    [
        Answer({"error": "slow down"}, status=429, headers={"retry-after": "7"}),
        Answer(b"", status=204),
        sse(*CHUNKS, gzip=True),
        sse(event({"error": {"message": "overloaded"}})),
    ],
)
async def test_the_first_client_gets_any_other_response_as_it_is(origin, near, answer):
    origin.script(answer)
    reply = await near.ask("chat", ASKED)
    expected = b"".join(answer.chunks) if answer.chunks else answer.content(None)
    assert (reply.status, reply.body, reply.headers.get("retry-after")) == (
        answer.status,
        expected,
        answer.headers.get("retry-after"),
    )


async def test_a_forged_header_reaches_neither_the_relay_nor_a_stream(fleet, origin, near, far):
    gate = held_after_first(origin)
    first = await Viewer(near).sees(CHUNKS[0])
    key = first.response.headers["ragweir-key"]
    [name] = fleet.redis.client.keys(f"ragweir:live:*{key}}}:*")
    guess = key + name.decode().rpartition(":")[2] + "00" * 33
    for path in "/chat", "/unrouted", "/v1/live":
        reply = await near.gateway.ask(path=path, tenant="mallory", headers={"ragweir-live": guess})
        assert ("answer" in reply.json, "ragweir-live" in origin.calls[-1].headers) == (True, False)
    direct = await near.gateway.http.get(
        f"http://{fleet.bridges[0].listen}/v1/live", headers={"ragweir-live": guess}
    )
    assert direct.status_code == 404
    gate.set()
    assert await first.whole


async def test_a_long_stream_passes_whole_though_it_is_too_large_to_store(origin, near, far):
    long = [chat_chunk(content="weir " * 20_000)] * 50
    gate = held_after_first(origin, *long, *CHUNKS[1:])
    viewers = [await Viewer(tenant).sees(CHUNKS[0]) for tenant in (near, far)]
    gate.set()
    assert [
        (await viewer.whole, viewer.seen == b"".join([CHUNKS[0], *long, *CHUNKS[1:]])) for viewer in viewers
    ] == [(True, True)] * 2


@pytest.mark.slow
async def test_without_its_listener_envoy_serves_as_it_does_without_live(tmp_path):
    async with Backend() as backend, Stack(tmp_path, backend) as stack:
        config = stack.envoy_config(POLICY)
        listeners = config["static_resources"]["listeners"]
        listeners[:] = [listener for listener in listeners if listener["name"] != "ragweir_live"]
        gateway = await stack.envoy(config, await stack.bridge(await stack.redis()))
        gate = held_after_first(backend)
        first, waiter = await Viewer(Tenant(gateway, "acme")).sees(CHUNKS[0]), Viewer(Tenant(gateway, "acme"))
        await until_open(gateway, 2)
        gate.set()
        assert (await first.whole, await waiter.whole, first.seen, len(backend.calls)) == (
            True,
            True,
            waiter.seen,
            1,
        )
        await eventually(lambda: "streams are not live" in gateway.process.log)


async def until_a_follower_is_marked_again(fleet):
    def marks():
        return {fleet.redis.client.hget(key, "wanted") for key in fleet.redis.client.keys("ragweir:live:*")}

    before = marks() | {None}
    await eventually(lambda: marks() - before)


async def redis_pauses(fleet, first):
    fleet.redis.client.client_pause(1300)
    first.whole.cancel()
    await asyncio.sleep(1.5)


async def followers_bridge_stalls(fleet, first):
    fleet.bridges[1].process.freeze()
    await asyncio.sleep(1.6)
    first.whole.cancel()
    await asyncio.sleep(0.2)
    fleet.bridges[1].process.thaw()


@pytest.mark.parametrize("fault", [redis_pauses, followers_bridge_stalls])
async def test_a_short_fault_does_not_cancel_a_call_that_is_followed_elsewhere(
    fleet, origin, near, far, fault
):
    gate = held_after_first(origin)
    first, follower = [await Viewer(tenant).sees(CHUNKS[0]) for tenant in (near, far)]
    await until_a_follower_is_marked_again(fleet)
    await fault(fleet, first)
    gate.set()
    assert (await follower.whole, follower.seen) == (True, b"".join(CHUNKS))
    for tenant in near, far:
        await tenant.until("hit", "chat", ASKED)


async def test_a_killed_relay_and_a_lost_redis_end_in_a_whole_answer_or_a_visible_error(
    fleet, origin, near, far
):
    """Last, since it leaves the fleet broken."""
    gate = held_after_first(origin)
    viewers = [await Viewer(tenant).sees(CHUNKS[0]) for tenant in (near, near, far)]
    fleet.redis.process.kill()
    gate.set()
    assert [await viewer.whole for viewer in viewers] == [True, True, False]
    assert [viewer.seen for viewer in viewers[:2]] == [b"".join(CHUNKS)] * 2

    fleet.redis.process.start()
    origin.default = sse(*CHUNKS)
    for tenant in near, far:
        await tenant.until("hit", "chat", ASKED)
    near.name = far.name = new_tenant()
    gate = held_after_first(origin)
    viewers = [await Viewer(tenant).sees(CHUNKS[0]) for tenant in (near, far)]
    fleet.bridges[1].process.kill()
    assert not await viewers[1].whole
    fleet.bridges[0].process.kill()
    assert not await viewers[0].whole
    assert (await near.ask("chat", ASKED)).body == b"".join(CHUNKS)
    # A filter lingers while it has something to settle.
    for bridge in fleet.bridges:
        bridge.process.start()
        await bridge.ready()


async def test_live_calls_that_queue_each_get_their_whole_stream_and_one_charge(origin, near):
    await near.open(origin)
    origin.default, before = sse(*CHUNKS), len(origin.calls)
    asked = [chat_request(f"question {number % 12}", stream=True) for number in range(36)]
    replies = await asyncio.gather(*(near.ask("queued", body) for body in asked))
    assert {(reply.status, reply.body) for reply in replies} == {(200, b"".join(CHUNKS))}
    assert len(origin.calls) - before == 12
    await near.settles_at(12 * 70)


@pytest.mark.slow
async def test_a_large_answer_whose_client_has_left_counts_as_unread_no_longer(tmp_path):
    async with Backend() as backend, Stack(tmp_path, backend) as stack:
        gateway = await stack.up(POLICY, own_process=True)
        start = b'{"choices": [{"message": {"content": "' + b"w" * (28 << 20)
        for number in range(1, 7):
            backend.script(
                Answer(
                    chunks=[start, *[b"w"] * 2000],
                    chunk_delay=0.001,
                    headers={"content-type": "application/json"},
                )
            )
            body = chat_request(str(number), stream=True)
            asking = asyncio.create_task(Tenant(gateway, "acme").ask("chat", body))
            await gateway.until_statistic("backend.upstream_cx_rx_bytes_total", number * len(start))
            asking.cancel()
            await until_open(gateway, 0)
            await asyncio.sleep(1)
        assert len(backend.calls) == 6
