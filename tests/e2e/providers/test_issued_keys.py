"""Keys that are issued and revoked on a running fleet."""

import asyncio
import datetime
import json

import pytest
import pytest_asyncio
from harness import Backend, eventually, policy, ragweir
from harness.reloader import Reloader
from harness.stack import Stack
from harness.tenant import new_tenant, route
from harness.wire import chat_request, chat_stream, sse
from rig.keys import digest, store_keys

pytestmark = pytest.mark.asyncio(loop_scope="module")

REFRESHED = {"ttl": "1s", "stale_while_revalidate": "1m", "refresh_cluster": "ragweir_refresh"}
POLICY = policy(
    tenant="api_key",
    routes=[
        *policy()["routes"],
        route("own", cache={"share": "caller"}),
        route("live", api="openai-chat", cache={"live": True}),
        route("refreshed", cache=REFRESHED),
        route("plain", cache=None),
        route("public", tenant={"value": "public"}),
        route("named", cache=None, tenant={"header": "x-tenant-id"}),
        route("private", cache=None) | {"match": {"prefix": "/private/"}},
        route("secret", cache=None) | {"match": {"path": "/open/secret"}},
        route("open", cache=None, tenant={"value": "public"}) | {"match": {"prefix": "/open/"}},
    ],
)


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def running(tmp_path_factory):
    async with Backend() as backend, Stack(tmp_path_factory.mktemp("keys"), backend) as stack:
        redis = await stack.redis()
        first = await stack.up(POLICY, redis=redis, own_process=True, workers=2)
        yield [first, await stack.up(POLICY, redis=redis)], backend, redis


@pytest.fixture
def site(running):
    running[1].reset()
    return running


async def issue(gateway, tenant, **wanted):
    return await gateway.api(f"tenants/{tenant}/keys", wanted, "POST")


async def ask(gateway, key, *body, header="authorization", **options):
    value = f"Bearer {key}" if header == "authorization" else key
    return await gateway.ask(*body, tenant="claimed", headers={header: value}, **options)


async def test_a_key_works_everywhere_at_once_and_nowhere_once_revoked_among_100000(site):
    gateways, _, redis = site
    *_, (owner, last) = store_keys(redis.client, 100_000)

    async def know_all():
        return all([(await ask(gateway, last)).status == 200 for gateway in gateways * 4])

    await eventually(know_all, seconds=60)
    assert (await ask(gateways[1], last)).json["tenant"] == owner
    tenant = new_tenant()
    issued = await issue(gateways[0], tenant, name="web")
    replies = await asyncio.gather(*(ask(gateway, issued["key"]) for gateway in gateways * 8))
    assert {reply.json["tenant"] for reply in replies} == {tenant}
    assert (await gateways[1].api(f"tenants/{tenant}/keys"))["keys"] == [
        {name: value for name, value in issued.items() if name != "key"}
    ]
    assert issued["id"] == digest(issued["key"])
    assert not [
        key
        for key in redis.client.scan_iter()
        if issued["key"][4:].encode() in (redis.client.dump(key) or b"")
    ]

    foreign = await gateways[0].http.delete(
        f"http://{gateways[0].admin}/v1/tenants/other/keys/{issued['id']}"
    )
    assert foreign.status_code == 404

    async def revoked(key):
        await gateways[1].api(f"tenants/{tenant}/keys/{digest(key)}", method="DELETE")
        replies = await asyncio.gather(*(ask(gateway, key) for gateway in gateways * 8))
        return {reply.status for reply in replies}

    assert await revoked(issued["key"]) == {401}
    # In a new epoch workers read all keys afresh, and meanwhile cannot say that one is wrong.
    second = (await issue(gateways[0], tenant))["key"]
    redis.client.hset("ragweir:{keys}:head", "epoch", "8")
    assert await revoked(second) <= {401, 503}

    async def have_read_all():
        replies = await asyncio.gather(*(ask(gateway, second) for gateway in gateways * 8))
        return {reply.status for reply in replies} == {401}

    await eventually(have_read_all, seconds=60)


async def test_a_missing_wrong_expired_or_revoked_key_gets_the_same_401_on_every_path(site):
    [gateway, _], backend, _ = site
    soon = datetime.datetime.now(datetime.UTC) + datetime.timedelta(seconds=3)
    expiring, admin = await issue(gateway, "brief", expires_at=soon.isoformat()), f"--admin={gateway.admin}"
    assert (await ask(gateway, expiring["key"])).status == 200
    revoked = ragweir("key", "add", "gone", "--name=old", admin).stdout.strip()
    assert digest(revoked) in ragweir("key", "list", "gone", admin).stdout
    assert ragweir("key", "revoke", "gone", digest(revoked), admin).returncode == 0
    assert "no key with this id" in ragweir("key", "revoke", "gone", digest(revoked), admin).stderr
    await asyncio.sleep((soon - datetime.datetime.now(datetime.UTC)).total_seconds() + 0.3)
    backend.reset()
    replies = [
        await ask(gateway, key, path=path)
        for key in ["guess", "rwk_guess", expiring["key"], revoked]
        for path in ["/v1/ask", "/plain", "/unrouted"]
    ]
    replies.append(await gateway.ask())
    assert {(reply.status, reply.body) for reply in replies} == {(401, replies[0].body)}
    assert (replies[0].json["error"]["code"], backend.calls) == ("invalid_api_key", [])


async def test_the_backend_gets_the_tenant_and_never_the_key(site):
    [gateway, _], backend, _ = site
    tenant = new_tenant()
    key, other = (one["key"] for one in await asyncio.gather(issue(gateway, tenant), issue(gateway, tenant)))
    for header in ["authorization", "x-api-key", "api-key", "x-goog-api-key"]:
        for path in ["/v1/ask", "/plain", "/unrouted"]:
            assert (await ask(gateway, key, header, header=header, path=path)).json["tenant"] == tenant
    backend.script(sse(*chat_stream(5, "A low dam.")))
    assert (await ask(gateway, key, chat_request(stream=True), path="/live")).status == 200
    calls = len(backend.calls)

    async def is_refreshed():
        await ask(gateway, key, path="/refreshed")
        return len(backend.calls) == calls + 2

    await eventually(is_refreshed, every=0.2)
    assert {call.headers["x-tenant-id"] for call in backend.calls} == {tenant}
    assert (await ask(gateway, key, path="/public")).json["tenant"] is None
    assert "rwk_" not in json.dumps([list(call.headers.items()) for call in backend.calls])
    outcomes = [(await ask(gateway, one, path="/own")).outcome for one in (key, other)]
    assert outcomes == ["miss", "miss"]


async def test_a_route_that_needs_no_key_opens_no_other(site):
    [gateway, _], backend, _ = site
    unclear = ["/open/..%2Fplain", "/open/..%5Cunrouted", "/private/x/..%2F..%2Fopen/y"]
    for path in [*unclear, "/open/secret/", "/open/Secret", "/open/secret;x", "/PUBLIC"]:
        assert (await gateway.ask(path=path)).status in (400, 401), path
    assert backend.calls == []
    for path in ["/open/page", "/named"]:
        assert (await gateway.ask(path=path, tenant="claimed")).json["tenant"] is None
    preflight = {"origin": "https://a.test", "access-control-request-method": "POST"}
    headers = preflight | {"x-http-method-override": "DELETE"}
    await gateway.http.options(f"http://{gateway.listen}/private/x", headers=headers)
    assert {"origin", "x-http-method-override"} & set(map(str.lower, backend.calls[-1].headers)) == {"origin"}


@pytest.mark.parametrize(
    ("wanted", "cause"),
    [
        ({"expires_at": "soon"}, "write a date"),
        ({"expires_at": "2020-01-01"}, "has passed"),
        ({"nam": "a"}, "nam"),
        ({"name": "n" * 257}, "256"),
    ],
)
async def test_a_wrong_request_for_a_key_names_its_cause(site, wanted, cause):
    gateway = site[0][0]
    reply = await gateway.http.post(f"http://{gateway.admin}/v1/tenants/acme/keys", json=wanted)
    assert (reply.status_code, cause in reply.json()["error"]["message"]) == (400, True)


async def test_keys_outlast_a_reload_and_an_outage(site):
    [gateway, _], _, redis = site
    key = (await issue(gateway, new_tenant()))["key"]
    reloading = asyncio.create_task(Reloader(gateway).reload(POLICY | {"max_body": "1MiB"}))
    while not reloading.done():
        assert (await ask(gateway, key)).status == 200
    assert "reloaded" in reloading.result()
    redis.process.freeze()
    try:

        async def cannot_tell():
            assert (await ask(gateway, key)).status == 200
            return (await ask(gateway, "rwk_perhaps-new")).status == 503

        await eventually(cannot_tell)

        async def is_in_outage():
            assert (await ask(gateway, key)).status == 200
            return await gateway.statistic("workers_in_outage") == 2

        await eventually(is_in_outage, seconds=40)
        assert {(await ask(gateway, key)).status for _ in range(8)} == {200}
        assert (await ask(gateway, "guess")).status == 401
    finally:
        redis.process.thaw()


async def test_a_printed_config_holds_no_key_and_only_a_tenant_can_come_from_one(tmp_path):
    file = tmp_path / "policy.yaml"
    file.write_text(json.dumps(policy()))
    printed = ragweir("envoy", "--policy", file, "--api-key=Big Corp=hunter2").stdout
    assert (f"{digest('hunter2')} Big%20Corp" in printed, "hunter2" in printed) == (True, False)
    file.write_text(json.dumps(policy(user="api_key")))
    assert "write `caller`" in ragweir("check", file).stderr
