"""By default, nobody chooses a tenant, reads what another's credentials fetched, or spends the key."""

import os
import socket

import pytest
from harness import Answer, eventually, policy, ragweir
from harness.billing import chat_route
from harness.provider import Provider
from harness.tenant import route
from harness.wire import chat_request

OPEN = "--listen=0.0.0.0:10000"
IN_PATH = {"tenant": {"param": "t"}, "route": {"match": {"path": "/{t}/ask"}}}


def start(stack, command, *flags, **fields):
    written = stack.write(policy(**fields))
    return ragweir(command, "--policy", written, "--backend=a:1", *flags, env={"KEY": "k"})


@pytest.mark.parametrize("command", ["up", "envoy"])
async def test_a_gateway_on_which_a_client_could_choose_its_tenant_does_not_start(stack, issuer, command):
    jwks, keys = f"--jwks={issuer.jwks}", "--api-key=acme=k"
    for flags, fields, cure in [
        ([jwks], {}, "tenant: { claim: NAME }"),
        ([jwks, "--claim-header=org=x-org"], {}, "tenant: { claim: NAME }"),
        ([keys], IN_PATH, "tenant: { header: x-tenant-id }"),
        ([keys], {"tenant": {"header": "x-org"}}, "tenant: { header: x-tenant-id }"),
        ([keys], {"tenant": {"body": "/tenant"}, "authenticated": True}, "tenant: { header: x-tenant-id }"),
        ([OPEN], {}, "`authenticated: true`"),
        (["--listen=[::]:10000"], IN_PATH, "`authenticated: true`"),
        ([OPEN, "--backend-key=KEY"], {"tenant": {"value": "all"}}, "--api-keys"),
    ]:
        done = start(stack, command, *flags, **fields)
        assert (done.returncode, done.stdout, cure in done.stderr) == (1, "", True), (flags, done.stderr)


async def test_a_tenant_that_is_verified_or_cannot_be_chosen_may_face_the_network(stack, issuer):
    jwks = f"--jwks={issuer.jwks}"
    for flags, fields in [
        ([jwks], {"tenant": {"claim": "org"}}),
        ([jwks, "--claim-header=org=X-Tenant-Id"], {}),
        ([jwks], {"tenant": {"value": "all"}}),
        (["--api-key=acme=k", "--backend-key=KEY"], {}),
        ([], {"authenticated": True}),
        ([], {"tenant": {"value": "all"}}),
        (["--backend-key=KEY"], {"tenant": "client_ip"}),
    ]:
        done = start(stack, "envoy", OPEN, *flags, **fields)
        assert done.returncode == 0, (flags, done.stderr)


def checks_its_token(call):
    return Answer(status=200 if call.headers.get("authorization", "").startswith("Bearer good") else 401)


async def test_where_nothing_authenticates_a_hit_needs_the_credentials_of_its_miss(stack, backend):
    backend.default, gateway = checks_its_token, await stack.up(policy())
    assert await gateway.outcomes(2, headers={"authorization": "Bearer good"}) == ["miss", "hit"]
    for headers in [{"authorization": "Bearer wrong"}, {}]:
        assert await gateway.statuses(2, headers=headers) == [401, 401]
    assert "keeps missing" not in gateway.process.log

    for user in range(12):
        assert (await gateway.ask(headers={"authorization": f"Bearer good-{user}"})).outcome == "miss"
    await eventually(lambda: "route ask keeps missing (credentials)" in gateway.process.log)
    assert "`authenticated: true`" in gateway.process.log

    cured = await stack.up(policy(authenticated=True))
    asked = [await cured.ask(headers={"authorization": f"Bearer good-{user}"}) for user in range(2)]
    assert [reply.outcome for reply in asked] == ["miss", "hit"]


async def test_a_route_by_prefix_spends_the_key_only_if_it_says_so_and_shadow_mode_guards_too(stack, backend):
    backend.default = provider = Provider()
    routes = [
        chat_route("chat", pass_headers=["OpenAI-Project", "x-ratelimit-limit-tokens"]),
        route("trial", api="openai-responses", mode="shadow") | {"match": {"path": "/trial/responses"}},
        route("opened", api="json", cache=None) | {"match": {"prefix": "/opened"}},
        route("rest", cache=None) | {"match": {"prefix": "/v1"}},
    ]
    flags = ["--backend-key=KEY"]
    gateway = await stack.up(policy(routes=routes), *flags, env={"KEY": "k"}, own_process=True)
    file = (await gateway.ask({}, path="/opened/files")).json["id"]
    made = (await gateway.ask({"input": "?"}, path="/trial/responses")).json["id"]
    calls = len(backend.calls)
    for method, path, body, code in [
        ("POST", "/v1/completions", chat_request(), "no_route"),
        ("POST", "/v1/anything", {}, "no_route"),
        ("DELETE", f"/v1/files/{file}", None, "object_not_found"),
        ("GET", f"/opened/FILES/{file}/", None, "object_not_found"),
        ("GET", "/v1/chat/completions", None, "not_shared"),
        ("POST", "/opened/batches", {}, "not_shared"),
        ("POST", "/trial/responses", {"previous_response_id": made}, "object_not_found"),
    ]:
        reply = await gateway.ask(body, method=method, path=path, tenant="globex")
        assert reply.json["error"]["code"] == code, path
    assert len(backend.calls) == calls
    for path in ["/v1/models", f"/v1/files/{file}"]:
        assert (await gateway.get(path)).status == 200
    assert (await gateway.ask({"previous_response_id": made}, path="/trial/responses")).status == 200
    assert provider.trespasses == []

    backend.script(Answer(headers={"x-ratelimit-limit-tokens": "7", "x-ratelimit-limit-requests": "7"}))
    reply = await gateway.ask(chat_request(), path="/chat", headers={"openai-project": "p", "x-real-ip": "1"})
    sent = backend.calls[-1].headers
    assert (sent.get("openai-project"), sent.get("x-real-ip")) == ("p", None)
    assert [name for name in reply.headers if "ratelimit" in name] == ["x-ratelimit-limit-tokens"]


async def test_a_tenant_is_no_name_that_a_url_would_resolve(stack):
    gateway = await stack.up(policy())
    for name in [".", ".."]:
        assert (await gateway.ask(tenant=name)).json["error"]["code"] == "tenant_invalid"


async def test_the_private_redis_has_no_port_and_only_its_owner_can_reach_it(stack):
    gateway = await stack.up(policy(), keeps_books=True)
    addresses = await gateway.process.announced()
    for name in ["redis", "control-redis"]:
        path = addresses[name].removeprefix("unix://")
        assert os.stat(os.path.dirname(path)).st_mode & 0o077 == 0
        with socket.socket(socket.AF_UNIX) as redis:
            redis.connect(path)
            redis.sendall(b"CONFIG GET port\r\n")
            assert redis.recv(100).endswith(b"\r\n0\r\n")


async def test_metrics_name_tenants_only_to_who_has_the_admin_token(stack):
    token = "t" * 32
    gateway = await stack.up(
        policy(route={"answer": {"llm_tokens": ["/usage/total_tokens"]}}), env={"RAGWEIR_ADMIN_TOKEN": token}
    )
    await gateway.ask()

    async def names_acme(headers):
        page = await gateway.http.get(f"http://{gateway.admin}/metrics", headers=headers)
        assert "ragweir_bridge_" in page.text
        return "acme" in page.text

    await eventually(lambda: names_acme({"authorization": f"Bearer {token}"}))
    assert not await names_acme({})
