"""The provider's key stays at the gateway, and tenants' keys stay away from the provider."""

import httpx
import pytest
from harness import Answer, policy, ragweir
from harness.tenant import route
from harness.wire import chat_completion, chat_request

KEY = "sk-hunter2%s"
TENANT_KEY = "rw-swordfish"
HEADERS = {
    "json": "authorization",
    "openai-chat": "authorization",
    "openai-responses": "authorization",
    "openai-embeddings": "authorization",
    "anthropic-messages": "x-api-key",
    "ollama": "authorization",
    "dify": "authorization",
    "ragflow": "authorization",
    "lightrag": "x-api-key",
}
CREDENTIALS = ["authorization", "x-api-key", "api-key", "x-goog-api-key", "cookie", "x-login", "x-token"]


def credentials(call):
    return {name: call.headers.getall(name) for name in CREDENTIALS if name in call.headers}


def sent_in(header):
    return {header: [f"Bearer {KEY}" if header == "authorization" else KEY]}


async def test_each_api_is_sent_the_key_as_it_expects_and_nothing_shows_a_key(stack, backend):
    from openai import AsyncAzureOpenAI

    azure = route("azure", api="openai-chat") | {
        "match": {"path": "/openai/deployments/{d}/chat/completions"}
    }
    routes = [route(api, api=api) for api in HEADERS] + [azure, route("custom", api="json"), route("unkeyed")]
    keys = stack.directory / "keys"
    keys.write_text(f"acme = {TENANT_KEY}\n", encoding="utf-8-sig", newline="\r\n")
    gateway = await stack.up(
        policy(routes=routes, credential_headers=["authorization", "x-login"]),
        *("--api-keys", keys, "--backend-key=KEY", "--backend-key-header=custom=X-Token"),
        *(f"--backend=unkeyed={backend.address}", "--envoy-log-level=debug"),
        env={"KEY": f"{KEY}\r\n"},
        own_process=True,
    )
    mine = dict.fromkeys(CREDENTIALS[:-1], TENANT_KEY)

    paths = {f"/{api}": header for api, header in HEADERS.items()}
    paths |= {"/openai/deployments/d/chat/completions?api-version=1": "api-key", "/custom": "x-token"}
    for path, header in paths.items():
        assert (await gateway.ask(path=path, tenant="globex", headers=mine)).status == 200
        assert credentials(backend.calls[-1]) == sent_in(header), path
        assert backend.calls[-1].headers["x-tenant-id"] == "acme"
    endpoint = {"azure_endpoint": f"http://{gateway.listen}", "api_version": "2024-10-21"}
    backend.script(Answer(chat_completion(30, content="A low dam.")))
    async with AsyncAzureOpenAI(**endpoint, api_key=TENANT_KEY) as client:
        for _ in range(2):
            assert (await client.chat.completions.create(**chat_request())).choices[
                0
            ].message.content == "A low dam."
    assert credentials(backend.calls[-1]) == sent_in("api-key")
    await gateway.ask(path="/unkeyed", headers=mine)
    assert credentials(backend.calls[-1]) == {name: [TENANT_KEY] for name in mine}

    for header in [
        {"authorization": f"Bearer {TENANT_KEY}"},
        {"x-api-key": TENANT_KEY},
        {"api-key": TENANT_KEY},
    ]:
        assert (await gateway.ask(path="/json", headers=header)).outcome == "hit"
    for header in [{}, {"authorization": f"Bearer {KEY}"}, {"api-key": TENANT_KEY + "x"}]:
        assert (await gateway.ask(path="/json", headers=header)).status == 401

    # No limit holds for these.
    assert (await gateway.get("/v1/models?limit=5", headers=mine)).status == 200
    assert credentials(backend.calls[-1]) == sent_in("authorization")
    calls = len(backend.calls)
    for method, path in [("GET", "/v1/files"), ("POST", "/v1/models"), ("GET", "/v1/files?/models")]:
        refused = await gateway.ask(None, method=method, path=path, headers=mine | {"ragweir-route": "json"})
        assert (refused.status, refused.json["error"]["code"]) == (404, "no_route")
    assert len(backend.calls) == calls
    preflight = {"origin": "https://app.test", "access-control-request-method": "POST"}
    for path in ["/json", "/lightrag", "/elsewhere"]:
        assert (await gateway.ask(None, method="OPTIONS", path=path, headers=preflight)).status == 200
        assert (credentials(backend.calls[-1]), backend.calls[-1].headers.get("x-tenant-id")) == ({}, None)

    pages = ["config_dump?include_eds", "server_info", "clusters", "stats", "runtime"]
    socket = httpx.AsyncHTTPTransport(uds=(await gateway.process.announced())["envoy-socket"])
    async with httpx.AsyncClient(transport=socket, trust_env=False) as admin:
        shown = {page: (await admin.get(f"http://envoy/{page}")).text for page in pages}
    assert "%ENVIRONMENT(KEY)%" in shown[pages[0]]
    assert "[debug]" in gateway.process.log
    for place, text in (shown | {"log": gateway.process.log}).items():
        assert [line for line in text.splitlines() if "hunter2" in line or "swordfish" in line] == [], place


def printed(stack, *flags, routes=None, env=None):
    written = stack.write(policy(routes=routes or [route("chat", api="openai-chat"), route("rest")]))
    return ragweir("envoy", "--policy", written, *flags, env={"KEY": KEY, "OTHER": KEY} | (env or {}))


def key_headers(stack, *flags, routes):
    config = stack.envoy_config(policy(routes=routes), "--parts", "--backend-key=KEY", *flags)
    added = (header for entry in config["routes"] for header in entry.get("request_headers_to_add", []))
    return {entry["header"]["key"] for entry in added}


@pytest.mark.parametrize(
    ("url", "api", "header"),
    [
        ("https://acme.openai.azure.com/openai", "openai-chat", "api-key"),
        ("https://acme.cognitiveservices.azure.com", "openai-embeddings", "api-key"),
        ("https://acme.services.ai.azure.com/anthropic", "anthropic-messages", "x-api-key"),
        ("https://proxy.test/openai/deployments/d", "openai-chat", "api-key"),
        ("https://api.groq.com/openai", "openai-chat", "authorization"),
        ("https://notazure.com", "openai-chat", "authorization"),
        ("https://api.anthropic.com", "anthropic-messages", "x-api-key"),
    ],
)
async def test_the_header_follows_the_provider_also_on_a_route_without_an_api(stack, url, api, header):
    assert key_headers(stack, "--backend", url, routes=[route("rest"), route("chat", api=api)]) == {header}


async def test_a_printed_config_holds_no_providers_key(stack):
    done = printed(stack, "--backend=https://llm.test", "--backend-key=KEY", "--api-key=acme=k")
    assert (done.returncode, done.stderr) == (0, "")
    assert "%ENVIRONMENT(KEY)%" in done.stdout
    assert "hunter2" not in done.stdout


WRONG = {
    "--backend=chta=https://llm.test": 'no route "chta". Its routes: chat, rest',
    "--backend=chat=https://llm.test": "the route `rest` has no backend",
    "--backend=a:1 --backend-key=chta=KEY": 'no route "chta"',
    "--backend=https://me:hunter2@llm.test": "cannot hold credentials",
    "--backend=https://llm.test?key=hunter2": "cannot have a query",
    "--backend=a:1 --backend=ftp://hunter2": "number 2: the URL must begin",
    "--backend=https://a.test/x --backend=http://a.test/x": "the same host and path",
    "--backend=a:1 --backend-key=EMPTY": "the variable EMPTY is empty",
    "--backend=a:1 --backend-key=SPACED": "must hold the key alone",
    "--backend=a:1 --backend-key=sk-hunter2": "not the key itself",
    "--backend=a:1 --backend-key=hunter2==": "not the key itself",
    "--backend=a:1 --backend-key=sk_hunter2": "is not set",
    "--backend=a:1 --backend-key=KEY --backend-key=OTHER": "given twice",
    "--backend=chat=a:1 --backend=rest=b:1 --backend-key=KEY": "different backends",
    "--backend=a:1 --backend-key=KEY --backend-key=chat=OTHER --backend-key=rest=OTHER": "of its own",
    "--backend=a:1 --backend-key=chat=KEY --backend-key-header=rest=x-key": "`rest` has no --backend-key",
    "--backend=a:1 --backend-key=KEY --backend-key-header=x:hunter2": "a header's name",
    "--backend=a:1 --api-key=hunter2": "write TENANT=KEY",
    "--backend=a:1 --api-key=a=hunter2 --api-key=b=hunter2": "the same key",
    "--backend=a:1 --api-keys=absent": "--api-keys: cannot read absent",
    "--backend=a:1 --api-keys=/dev/null": "has no keys",
    "--backend=https://llm.test": "SSL_CERT_FILE: cannot read absent",
}


@pytest.mark.parametrize("command", ["up", "envoy"])
async def test_a_wrong_flag_stops_the_start_with_its_cause_and_shows_no_key(stack, command):
    written = stack.write(policy(routes=[route("chat"), route("rest")]))
    env = {"KEY": KEY, "OTHER": KEY, "EMPTY": " \n", "SPACED": f"Bearer {KEY}", "SSL_CERT_FILE": "absent"}
    for flags, cause in WRONG.items():
        done = ragweir(command, "--policy", written, *flags.split(), env=env)
        assert (done.returncode, done.stdout) == (1, ""), flags
        assert cause in done.stderr
        assert "hunter2" not in done.stderr


async def test_up_needs_the_variable_and_a_config_for_elsewhere_does_not(stack):
    flags = ["--policy", stack.write(policy()), "--backend=a:1", "--backend-key=UNSET_KEY"]
    for command, status in [("up", 1), ("envoy", 0)]:
        done = ragweir(command, *flags)
        assert (done.returncode, "the variable UNSET_KEY is not set" in done.stderr) == (status, True)


async def test_a_base_path_that_the_route_repeats_is_pointed_out(stack):
    def warnings(*flags, **fields):
        done = printed(stack, *flags, routes=[route("chat", **fields) | {"match": {"path": "/v1/chat"}}])
        assert done.returncode == 0, done.stderr
        return done.stderr

    assert "as /v1/v1/chat" in warnings("--backend=https://llm.test/v1", "--api-key=a=k")
    assert warnings("--backend=https://llm.test") == ""


async def test_a_refresh_may_not_skip_the_routes(stack):
    routes = [route("chat", cache={"stale_while_revalidate": "1m", "refresh_cluster": "backend"})]
    assert printed(stack, routes=routes).returncode == 0
    assert "refresh_cluster: ragweir_refresh" in printed(stack, "--backend=http://a", routes=routes).stderr
