"""Calls whose prompts start alike reach the same backend, on every gateway, until it is too busy."""

import asyncio
import contextlib
import gzip
import json
from collections import Counter
from dataclasses import dataclass

import pytest
import pytest_asyncio
from harness import Answer, Backend, eventually, policy
from harness.provider import Provider
from harness.stack import Stack
from harness.tenant import route
from harness.wire import chat_completion

pytestmark = pytest.mark.asyncio(loop_scope="module")

NAMES = ["a", "b", "c", "heavy"]
ANSWER = Answer(chat_completion(10, content="Yes."))


def shared_out(name, api="openai-chat", backends=NAMES[:3], **fields):
    return route(name, api=api, backends=backends, cache=None, **fields)


ROUTES = [
    shared_out("chat"),
    shared_out("pair", backends=NAMES[:2]),
    shared_out("weighted", backends=["a", "heavy"]),
    shared_out("scattered", affinity="None"),
    shared_out("by-session", "json", affinity={"header": "x-session"}),
    shared_out("responses", "openai-responses") | {"match": {"prefix": "/v1/"}},
]


@dataclass
class Site:
    gateways: list
    servers: dict

    async def taker(self, body, path="/chat", on=0, **options):
        before = {name: len(server.calls) for name, server in self.servers.items()}
        assert (await self.gateways[on].ask(body, path=path, **options)).status == 200
        (name,) = (name for name, server in self.servers.items() if len(server.calls) > before[name])
        return name


def conversation(topic, turns=1, filler=""):
    said = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": f"{'About ' * 300}{topic}"},
    ]
    later = [{"role": "assistant", "content": "Yes."}, {"role": "user", "content": f"And then? {filler}"}]
    return {"model": "m", "messages": said + later * (turns - 1)}


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def running(tmp_path_factory):
    async with contextlib.AsyncExitStack() as started:
        servers = {name: await started.enter_async_context(Backend()) for name in NAMES}
        stack = await started.enter_async_context(Stack(tmp_path_factory.mktemp("affinity"), servers["a"]))
        backends = {name: {"url": f"http://{server.address}"} for name, server in servers.items()}
        backends["heavy"]["weight"] = 3
        # The second has another order of names, two workers, and no held headers.
        turned = [one | {"backends": one["backends"][::-1]} for one in ROUTES]
        policies = [
            policy(backends=backends, routes=ROUTES),
            policy(backends=backends, routes=turned, hold_headers=False),
        ]
        redis = await stack.redis()
        yield Site(
            [await stack.up(one, backend="", redis=redis, workers=1 + n) for n, one in enumerate(policies)],
            servers,
        )


@pytest.fixture
def site(running):
    for server in running.servers.values():
        server.reset()
        server.default = ANSWER
    return running


async def test_a_conversation_stays_on_one_backend_as_it_grows_past_max_body(site):
    firsts = []
    for topic in range(15):
        firsts.append(await site.taker(conversation(topic)))
        packed = gzip.compress(json.dumps(conversation(topic, 2)).encode())
        later = [
            await site.taker(conversation(topic, 3), on=1),
            await site.taker(conversation(topic, 2, "word " * 120_000), on=topic % 2),
            await site.taker(packed, headers={"content-encoding": "gzip"}),
        ]
        assert later == [firsts[-1]] * 3
    assert len(set(firsts)) == 3


async def test_the_tenant_the_model_and_the_cache_key_are_part_of_the_start(site):
    same = conversation("same")
    assert len({await site.taker(same, tenant=f"t{number}") for number in range(15)}) == 3
    assert len({await site.taker(same | {"model": f"m{number}"}) for number in range(15)}) == 3
    assert (
        len({await site.taker(conversation(topic) | {"prompt_cache_key": "k"}) for topic in range(15)}) == 1
    )


async def test_a_route_can_go_by_a_source_or_by_load_alone(site):
    takers = [
        {await site.taker({"n": n}, "/by-session", n % 2, headers={"x-session": f"s{s}"}) for n in range(4)}
        for s in range(12)
    ]
    assert {len(one) for one in takers} == {1}
    assert len(set().union(*takers)) == 3
    assert len({await site.taker(conversation("same"), "/scattered") for _ in range(60)}) == 3


async def test_a_weight_is_a_part_of_the_prompts(site):
    takers = Counter([await site.taker(conversation(topic), "/weighted") for topic in range(200)])
    assert 130 <= takers["heavy"] <= 170


@pytest.mark.parametrize(("path", "on", "most"), [("/chat", 0, 33), ("/pair", 0, 42), ("/pair", 1, 48)])
async def test_prompts_that_all_start_alike_are_spread(site, path, on, most):
    gate, asked = asyncio.Event(), []
    for server in site.servers.values():
        server.default = Answer(ANSWER.body, gate=gate)
    for _ in range(60):
        asked.append(asyncio.create_task(site.gateways[on].ask(conversation("same"), path=path)))
        await eventually(lambda: sum(len(server.calls) for server in site.servers.values()) == len(asked))
    gate.set()
    await asyncio.gather(*asked)
    assert 20 <= max(len(server.calls) for server in site.servers.values()) <= most


async def test_objects_are_followed_where_the_gateway_holds_no_key(site):
    for number, server in enumerate(site.servers.values(), 1):
        server.default = Provider(1000 * number)
    for number in range(12):
        first = await site.gateways[number % 2].ask(
            {"model": "m", "input": f"Turn {number}"}, path="/v1/responses"
        )
        follows = {"model": "m", "input": "again", "previous_response_id": first.json["id"]}
        second = await site.gateways[1 - number % 2].ask(follows, path="/v1/responses", tenant="globex")
        assert second.json["output"][0]["content"][0]["text"] == f"Turn {number} again"
    made_elsewhere = site.servers["a"].default.keep("file-", None, "old")
    assert (await site.gateways[0].get(f"/v1/files/{made_elsewhere}/content")).body == b"old"
