"""Several backends on one route: a refusal goes unseen, and each backend gets only what is its own."""

import asyncio
import contextlib
import itertools
import json
from dataclasses import dataclass
from decimal import Decimal

import httpx
import pytest
import pytest_asyncio
from harness import Answer, Backend, eventually, free_port, policy, ragweir
from harness.provider import Provider
from harness.reloader import Reloader
from harness.stack import Gateway, Stack
from harness.tenant import Tenant, new_tenant, route
from harness.vectors import embed, inputs_of
from harness.wire import chat_completion, chat_request, chat_stream, sse
from rig.bare import Connection, request

pytestmark = pytest.mark.asyncio(loop_scope="module")

KEYS = {"EAST_KEY": "sk-east", "WEST_KEY": "sk-west"}
ALL = {"backends": ["east", "west"], "fallback": ["spare"]}
CHAT = {"api": "openai-chat", "limits": ["month"]}
REFRESHED = {"ttl": "1s", "stale_while_revalidate": "1m", "refresh_cluster": "ragweir_refresh"}
ROUTES = [
    route("chat", **CHAT, **ALL, cache=None),
    route("half-dead", **CHAT, backends=["dead", "west"], cache=None),
    route("relayed", **CHAT, **ALL, cache={"live": True}),
    route("refreshed", **CHAT, **ALL, cache=REFRESHED),
    route("trial", **CHAT, **ALL, mode="shadow"),
    route("writes", api="json", backends="hangs-up", fallback="west", cache=None),
    route("dropped", **CHAT, backends="hangs-up", fallback="west", cache=None),
    route("messages", api="anthropic-messages", **ALL, cache=None),
    route("vectors", api="openai-embeddings", backends="east", fallback="spare", cache={"per_item": True}),
    route("objects", api="openai-responses", **ALL, cache=None) | {"match": {"prefix": "/v1/"}},
]
ANSWER = Answer(chat_completion(10, content="A low dam."))
QUESTIONS = (chat_request(f"Question {number}?") for number in itertools.count())


@dataclass
class Site:
    gateways: list[Gateway]
    east: Backend
    west: Backend
    spare: Backend

    @property
    def servers(self):
        return [self.east, self.west, self.spare]

    def calls(self):
        return [len(server.calls) for server in self.servers]

    async def listed(self):
        return {
            backend.pop("name"): backend for backend in (await self.gateways[0].api("backends"))["backends"]
        }


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def running(tmp_path_factory):
    async def hang_up(reader, writer):
        await reader.readuntil(b"}")
        writer.close()

    rude = await asyncio.start_server(hang_up, "127.0.0.1")
    async with rude, Backend() as east, Backend() as west, Backend() as spare:
        backends = {
            "hangs-up": {"url": f"http://127.0.0.1:{rude.sockets[0].getsockname()[1]}"},
            "east": {"url": f"http://localhost:{east.port}/east", "key": "EAST_KEY"},
            "west": {"url": f"http://{west.address}", "key": "WEST_KEY", "key_header": "X-West"},
            "spare": {"url": spare.address},
            "dead": {"url": f"http://127.0.0.1:{free_port()}"},
        }
        prices = [{"model": "*", "input": 1000, "cached_input": 100, "output": 1000}]
        limits = {"month": {"spend": 100000, "each": "month"}}
        written = policy(backends=backends, prices=prices, limits=limits, routes=ROUTES, max_body="64KiB")
        async with Stack(tmp_path_factory.mktemp("failover"), east) as stack:
            options = {"backend": "", "env": KEYS, "own_process": True, "redis": await stack.redis()}
            gateways = await asyncio.gather(*(stack.up(written, **options) for _ in range(2)))
            yield Site(gateways, east, west, spare)


@pytest_asyncio.fixture(loop_scope="module")
async def site(running):
    """On the first gateway, no backend rests."""
    # Only an answer wakes a backend at once, and one that rests is asked only when the others refuse.
    for awake in running.servers:
        for server in running.servers:
            server.default = ANSWER if server is awake else Answer(status=429)
        await running.gateways[0].ask(next(QUESTIONS), path="/chat", tenant="waker")
    for server in running.servers:
        server.reset()
        server.default = ANSWER
    while not (running.east.calls and running.west.calls):
        await running.gateways[0].ask(next(QUESTIONS), path="/chat", tenant="waker")
    for server in running.servers:
        server.calls.clear()
    return running


@pytest.fixture
def tenant(site):
    return Tenant(site.gateways[0], new_tenant())


async def usage_of(tenant, requests):
    async def booked():
        rows = (await tenant.gateway.api("usage", tenant=tenant.name))["rows"]
        return sum(row["requests"] for row in rows) >= requests and rows

    rows = await eventually(booked)
    return {
        name: sum(row[name] for row in rows) for name in ["requests", "spend", "failed", "prompt_cache_saved"]
    }


@pytest.mark.parametrize("refusal", [429, 500, 529, "dead"])
async def test_no_request_fails_while_one_backend_refuses_and_each_is_charged_once(site, tenant, refusal):
    site.east.default = Answer(status=refusal)
    path = "/half-dead" if refusal == "dead" else "/chat"

    async def client():
        connection = Connection(*await tenant.gateway.connect())
        with contextlib.closing(connection.writer):
            for _ in range(5):
                assert (await connection.ask(request(path, next(QUESTIONS), tenant.name))).is_ok

    await asyncio.wait_for(asyncio.gather(*(client() for _ in range(200))), 60)
    assert len(site.west.calls) + len(site.spare.calls) == 1000
    assert len(site.east.calls) < 400, "it rests"
    assert await usage_of(tenant, 1000) == {
        "requests": 1000,
        "spend": 10,
        "failed": 0,
        "prompt_cache_saved": 0,
    }


async def test_when_all_refuse_each_is_asked_once_and_the_client_gets_the_last_refusal(site, tenant):
    site.east.default = site.west.default = site.spare.default = lambda _: Answer(
        {"attempts": sum(site.calls())}, status=429, headers={"retry-after": "7"}
    )
    for count in range(1, 9):
        reply = await tenant.ask("chat", next(QUESTIONS))
        assert (reply.status, reply.json, reply.headers["retry-after"]) == (429, {"attempts": 3 * count}, "7")
        assert site.calls() == [count] * 3
    assert (await usage_of(tenant, 8))["spend"] == 0


async def test_a_backend_that_rests_is_still_asked_before_a_request_fails(site, tenant):
    site.east.default = Answer(status=429)
    while len(site.east.calls) < 3:
        assert (await tenant.ask("chat", next(QUESTIONS))).status == 200
    assert {(await tenant.ask("chat", next(QUESTIONS))).status for _ in range(20)} == {200}
    assert (len(site.east.calls), site.spare.calls) == (3, [])

    async def is_shown():
        counters = await tenant.gateway.counters()
        return counters.get("backend.east.resting") == 1 and (await site.listed())["east"]["resting"]

    await eventually(is_shown)
    site.east.default, site.west.default, site.spare.default = ANSWER, Answer(status=429), Answer(status=429)
    assert (await tenant.ask("chat", next(QUESTIONS))).status == 200


async def test_a_request_that_fails_everywhere_makes_no_backend_rest(site, tenant):
    site.east.default = site.west.default = site.spare.default = Answer(status=500)
    assert await tenant.gateway.statuses(6, chat_request(), path="/chat") == [500] * 6
    await asyncio.sleep(0.2)
    counters = await tenant.gateway.counters()
    assert [counters.get(f"backend.{name}.resting", 0) for name in ["east", "west", "spare"]] == [0] * 3


async def test_each_backend_gets_its_own_host_path_and_key_and_nothing_of_anothers(site, tenant):
    site.east.default = site.west.default = Answer(status=401)
    forged = {"ragweir-itinerary": "dead", "ragweir-backend": "dead", "x-envoy-attempt-count": "3"}
    mine = {"authorization": "Bearer mine", "x-api-key": "mine", "openai-project": "mine", **forged}
    for name, header, value in [
        ("chat", "authorization", "Bearer sk-east"),
        ("messages", "x-api-key", "sk-east"),
    ]:
        reply = await tenant.ask(name, next(QUESTIONS), headers=mine)
        assert (reply.status, "ragweir-backend" in reply.headers) == (200, False)
        expected = [
            (f"localhost:{site.east.port}", f"/east/{name}", {header: value}),
            (site.west.address, f"/{name}", {"x-west": "sk-west"}),
            (tenant.gateway.host, f"/{name}", {}),
        ]
        for server, wanted in zip(site.servers, expected, strict=True):
            call = server.calls[-1]
            odd = {
                name.lower(): value
                for name, value in call.headers.items()
                if "sk-" in value or "mine" in value or name.startswith(("ragweir", "x-envoy"))
            }
            assert odd.pop("ragweir-request-id") == reply.headers["ragweir-request-id"]
            assert (call.headers["host"], call.path, odd) == wanted
    assert "the backend east refuses the key in the variable EAST_KEY" in tenant.gateway.process.log


@pytest.mark.parametrize("name", ["chat", "relayed", "trial"])
async def test_a_stream_fails_over_only_before_its_first_byte(site, tenant, name):
    site.east.default = site.west.default = Answer(status=529)
    site.spare.default = sse(*chat_stream(10, "A low ", "dam."))
    reply = await tenant.ask(name, next(QUESTIONS) | {"stream": True})
    assert (reply.status, b"dam." in reply.body, site.calls()) == (200, True, [1, 1, 1])
    assert "ragweir-backend" not in reply.headers

    site.east.default = site.west.default = sse(*chat_stream(10, "A low ", "dam.")[:1], cut=True)
    with contextlib.suppress(httpx.RemoteProtocolError):
        assert (await tenant.ask(name, next(QUESTIONS) | {"stream": True})).status == 502
    assert sum(site.calls()) == 4


@pytest.mark.parametrize("status", [400, 404, 408, 504])
async def test_what_another_backend_would_not_mend_is_not_sent_again(site, tenant, status):
    site.east.default = site.west.default = Answer(status=status)
    assert ((await tenant.ask("chat", next(QUESTIONS))).status, sum(site.calls())) == (status, 1)


async def test_a_large_body_reaches_the_next_backend_whole(site, tenant):
    site.east.default = site.west.default = Answer(status=503)
    body = json.dumps(chat_request("word " * 4_000_000)).encode()
    assert (await tenant.ask("chat", body)).status == 200
    assert site.spare.calls[0].body == body


async def test_a_refresh_fails_over(site, tenant):
    question = next(QUESTIONS)
    await tenant.ask("refreshed", question)
    site.east.default = site.west.default = Answer(status=429)
    site.spare.default = Answer(chat_completion(10, content="Renewed."))

    async def is_renewed():
        reply = await tenant.ask("refreshed", question)
        assert reply.outcome != "miss"
        assert "ragweir-backend" not in reply.headers
        return b"Renewed." in reply.body

    await eventually(is_renewed)
    assert "authorization" not in site.spare.calls[0].headers


async def test_a_batch_fails_over_and_never_gets_vectors_of_two_models(site, tenant):
    async def vectors(*inputs):
        reply = await tenant.ask("vectors", {"model": "m", "input": inputs})
        return reply.status, {len(item["embedding"]) for item in reply.json.get("data", [])}

    def of_another_model(call):
        answer = embed(call)
        answer.body["data"] = [item | {"embedding": [1.0, 2.0]} for item in answer.body["data"]]
        return answer

    site.east.default = site.spare.default = embed
    await tenant.until("hit", "vectors", {"model": "m", "input": ["a"]})
    site.east.default = Answer(status=429)
    assert await vectors("a", "b") == (200, {4})
    assert inputs_of(site.spare.calls[-1]) == ["b"]
    site.spare.default = of_another_model
    assert [await vectors("a", "c") for _ in range(2)] == [(502, set()), (200, {2})]


async def test_the_backends_figures_are_on_the_status_page_and_in_metrics(site, tenant):
    await asyncio.sleep(1.2)
    before, counted = await site.listed(), await tenant.gateway.counters()
    usage = {
        "prompt_tokens": 1000,
        "completion_tokens": 5,
        "total_tokens": 1005,
        "prompt_tokens_details": {"cached_tokens": 800},
    }
    site.east.default = site.west.default = Answer(status=429)
    site.spare.default = Answer(chat_completion(0, content="Yes.") | {"usage": usage})
    await tenant.ask("chat", next(QUESTIONS))
    saved = Decimal("0.72")
    refused = {"calls": 1, "refusals": 1, "failovers": 1}
    served = {"calls": 1, "input_tokens": 1000, "cached_tokens": 800, "prompt_cache_saved": saved}

    async def is_listed():
        now = await site.listed()
        changes = {
            name: {
                field: step
                for field, value in now[name].items()
                if field != "resting" and (step := value - before[name][field])
            }
            for name in now
        }
        return changes == {"east": refused, "west": refused, "spare": served, "dead": {}, "hangs-up": {}}

    await eventually(is_listed)
    assert (await usage_of(tenant, 1))["prompt_cache_saved"] == saved
    now = await tenant.gateway.counters()
    steps = [
        now[name] - counted.get(name, 0) for name in ["backend.east.failovers", "backend.spare.cached_tokens"]
    ]
    assert steps == [1, 800]
    page = await tenant.gateway.http.get(f"http://{tenant.gateway.envoy_admin}/stats/prometheus")
    assert 'ragweir_backend_refusals{backend="west"}' in page.text
    assert "FAILOVERS" in ragweir("status", "--admin", tenant.gateway.admin).stdout


async def test_a_call_that_a_backend_drops_is_sent_again_only_if_it_can_have_had_no_effect(site, tenant):
    assert ((await tenant.ask("writes", {"delete": 1})).status, sum(site.calls())) == (502, 0)
    assert ((await tenant.ask("dropped", next(QUESTIONS))).status, sum(site.calls())) == (200, 1)


async def test_objects_stay_with_the_backend_that_made_them(site, tenant):
    from openai import AsyncOpenAI, BadRequestError, RateLimitError

    site.east.default, site.west.default, site.spare.default = (Provider(1000 * n) for n in range(1, 4))
    one, other = (
        AsyncOpenAI(
            base_url=f"http://{gateway.listen}/v1",
            api_key="-",
            max_retries=0,
            default_headers={"x-tenant-id": tenant.name},
        )
        for gateway in site.gateways
    )
    made = [await one.responses.create(model="m", input=f"Turn {number}") for number in range(24)]
    for number, first in enumerate(made):
        second = await other.responses.create(model="m", input="again", previous_response_id=first.id)
        assert second.output_text == f"Turn {number} again"
        assert (await one.responses.retrieve(second.id)).id == second.id
    at_west = next(first for first in made if first.id in site.west.default.objects)

    files = [
        await client.files.create(file=("a.txt", b"text"), purpose="user_data") for client in [one, other] * 4
    ]
    assert all(file.id in site.east.default.objects for file in files)
    parts = [{"role": "user", "content": [{"type": "input_file", "file_id": file.id} for file in files]}]
    assert (await other.responses.create(model="m", input=parts)).output_text.count("text") == 8
    with pytest.raises(BadRequestError, match="different backends"):
        await one.responses.create(model="m", input=parts, previous_response_id=at_west.id)

    site.west.default, before = Answer(status=429), site.calls()
    with pytest.raises(RateLimitError):
        await one.responses.create(model="m", input="again", previous_response_id=at_west.id)
    assert site.calls() == [before[0], before[1] + 1, before[2]]

    site.west.default = Provider(5000)
    elsewhere = site.west.default.keep("file-", tenant.name, "old")
    await tenant.gateway.api(f"tenants/{tenant.name}/objects/{elsewhere}", method="PUT", backend="west")
    assert (await one.files.content(elsewhere)).text == "old"


async def test_a_reload_changes_the_backends_under_load_and_a_wrong_one_changes_nothing(tmp_path):
    async with (
        Backend(ANSWER) as one,
        Backend(ANSWER) as two,
        Backend(ANSWER) as three,
        Stack(tmp_path, one) as stack,
    ):
        keys = {one: "ONE", two: "TWO", three: "THREE"}

        def with_backends(**servers):
            backends = {
                name: {"url": f"http://{server.address}", "key": keys[server]}
                for name, server in servers.items()
            }
            return policy(backends=backends, routes=[route("chat", api="openai-chat", cache=None)])

        env = {name: f"sk-{name}" for name in keys.values()}
        gateway = await stack.up(with_backends(a=one), backend="", env=env, own_process=True)
        statuses, reloader = [], Reloader(gateway)

        async def client():
            while True:
                statuses.append((await gateway.ask(next(QUESTIONS), path="/chat")).status)

        async def takers():
            await asyncio.sleep(0.2)
            before, asked = {server: len(server.calls) for server in keys}, len(statuses)
            await eventually(lambda: len(statuses) > asked + 40)
            return {server for server in keys if len(server.calls) > before[server]}

        clients = [asyncio.create_task(client()) for _ in range(4)]
        for servers in [
            {"a": one, "b": two},
            {"a": two, "b": three},
            {"c": one, "d": two},
            {"c": three},
            {"c": one},
        ]:
            assert "reloaded" in await reloader.reload(with_backends(**servers))
            assert await takers() == set(servers.values())
        wrong = with_backends(a=two)
        wrong["backends"]["a"]["key"] = "UNSET"
        assert "changed nothing" in await reloader.reload(wrong)
        assert await takers() == {one}
        for task in clients:
            task.cancel()
        assert set(statuses) == {200}
        for server, name in keys.items():
            assert {call.headers["authorization"] for call in server.calls} == {f"Bearer sk-{name}"}


WRONG = {
    "{ url: http://a }|[esat]": ("line 5, routes[0].backends[0]", "write `east`"),
    "{ url: 'ftp://hunter2' }|[east]": ("line 3, backends.east.url", "must begin with http"),
    "{ url: 'https://me:hunter2@a' }|[east]": ("line 3, backends.east.url", "credentials"),
    "{ url: http://a, key: sk-hunter2 }|[east]": ("line 3, backends.east.key", "not the key itself"),
    "{ url: http://a, key: UNSET_KEY }|[east]": ("line 3, backends.east.key", "UNSET_KEY is not set"),
    "{ url: http://a, key_header: x-key }|[east]": ("line 3, backends.east.key_header", "no key"),
    "{ url: http://a, weight: 0 }|[east]": ("line 3, backends.east.weight", "1 to 1000"),
    "{ uri: http://hunter2 }|[east]": ("line 3, backends.east.uri", "write `url`"),
    "{ url: http://a }|[east], fallback: [east]": ("line 5, routes[0].fallback[0]", "named twice"),
    "{ url: http://a }|[east], affinity: caller": ("line 5, routes[0].affinity", "one backend"),
    "{ url: http://a }|[]": ("line 5, routes[0].backends", "names no backend"),
}


@pytest.mark.parametrize("case", WRONG)
async def test_a_wrong_backend_is_a_policy_error_with_its_line_and_a_fix(tmp_path, case):
    backend, names = case.split("|")
    file = tmp_path / "policy.yaml"
    file.write_text(
        f"tenant: {{ header: t }}\nbackends:\n  east: {backend}\nroutes:\n"
        f"  - {{ name: chat, match: {{ path: /chat }}, api: openai-chat, backends: {names} }}\n"
    )
    done = ragweir("up", "--policy", file)
    assert done.returncode == 1
    assert all(part in done.stderr for part in (*WRONG[case], "Fix: ")), done.stderr
    assert "hunter2" not in done.stderr
