"""The configs that users copy, the sample backend and the scripts that show them off."""

import csv
import subprocess
import sys

import pytest
import yaml
from harness import DIST, ROOT, Issuer, policy, ragweir
from rig.gateway import sample_backend

PREFLIGHT = {"access-control-request-method": "POST", "access-control-request-headers": "authorization"}
APP = {"origin": "https://app.example.com"}


async def start(stack, name):
    (stack.directory / "dist").symlink_to(DIST)
    config = yaml.safe_load((ROOT / "envoy" / name).read_text())
    return await stack.envoy(config, await stack.bridge(await stack.redis()), own_process=True)


async def assert_preflights_pass(gateway, backend):
    known = await gateway.ask(None, method="OPTIONS", headers=PREFLIGHT | APP)
    assert (known.status, known.headers["access-control-allow-origin"]) == (200, APP["origin"])
    unknown = await gateway.ask(
        None, method="OPTIONS", headers=PREFLIGHT | {"origin": "https://other.example"}
    )
    assert "access-control-allow-origin" not in unknown.headers
    assert backend.calls[-1].method == "OPTIONS"
    assert "x-tenant-id" not in backend.calls[-1].headers
    assert (await gateway.ask(None, method="OPTIONS")).status == 401


def test_the_ready_configs_are_up_to_date(tmp_path):
    subprocess.run([ROOT / "scripts/envoy-configs.sh", tmp_path], check=True)
    fresh = {path.name: path.read_text() for path in tmp_path.iterdir()}
    assert fresh
    assert {name: (ROOT / "envoy" / name).read_text() for name in fresh} == fresh, "run `make envoy-configs`"


async def test_the_api_key_config_decides_the_tenant_whatever_the_client_claims(stack, backend):
    gateway = await start(stack, "api-key.yaml")
    acme, globex = APP | {"authorization": "Bearer acme-demo-key"}, APP | {"x-api-key": "globex-demo-key"}
    assert await gateway.outcomes(2, tenant=None, headers=acme) == ["miss", "hit"]
    claimed = await gateway.ask(tenant="acme", headers=globex)
    assert (claimed.outcome, claimed.json["tenant"]) == ("miss", "globex")
    for headers in [APP, APP | {"x-api-key": "wrong"}]:
        assert (await gateway.ask(tenant="acme", headers=headers)).status == 401

    replies = [await gateway.ask(headers=acme) for _ in range(30)]
    assert {reply.status for reply in replies} == {200, 429}
    assert {reply.headers["access-control-allow-origin"] for reply in replies} == {APP["origin"]}
    await assert_preflights_pass(gateway, backend)


@pytest.mark.slow
async def test_the_jwt_config_shares_within_a_tenants_group(stack, backend, issuer, tmp_path_factory):
    gateway = await start(stack, "jwt.yaml")

    def token(signer=issuer, **claims):
        usual = {"iss": "https://auth.example.com", "aud": "rag-api", "tenant": "acme", "groups": ["hr"]}
        return signer.bearer(**usual | claims)

    assert (await gateway.ask(headers=token(sub="ann"))).outcome == "miss"
    assert (await gateway.ask(headers=token(sub="bob"))).outcome == "hit"
    assert (await gateway.ask(headers=token(sub="bob", groups=["sales"]))).outcome == "miss"
    claimed = await gateway.ask(tenant="acme", headers=token(sub="ann", tenant="globex"))
    assert (claimed.outcome, claimed.json["tenant"]) == ("miss", "globex")

    stranger = Issuer(tmp_path_factory.mktemp("stranger"))
    for headers in [{}, token(stranger), token(exp=1), token(iss="https://other.example")]:
        assert (await gateway.ask(headers=headers)).status == 401
    assert (await gateway.ask(headers=token(aud="other"))).status == 403

    assert 429 in await gateway.statuses(30, headers=token(sub="ann"))
    assert 429 not in await gateway.statuses(30, headers=token(sub="cat", plan="pro"))
    await assert_preflights_pass(gateway, backend)


async def test_the_parts_attach_the_filter_to_a_listener_of_ones_own(stack):
    parts = stack.envoy_config(policy(), "--parts")
    types = "type.googleapis.com/envoy.extensions.filters"
    route = {"match": {"prefix": "/"}, "route": {"cluster": "backend"}}
    router = {"name": "router", "typed_config": {"@type": f"{types}.http.router.v3.Router"}}
    host = {"name": "mine", "domains": ["*"], "routes": [route]}
    host["response_headers_to_add"] = parts.pop("response_headers_to_add")
    manager = {
        "@type": f"{types}.network.http_connection_manager.v3.HttpConnectionManager",
        "stat_prefix": "mine",
        "route_config": {"virtual_hosts": [host]},
        "http_filters": [*parts.pop("http_filters"), router],
    }
    listener = {
        "filter_chains": [{"filters": [{"name": "http", "typed_config": manager}]}],
        "per_connection_buffer_limit_bytes": parts.pop("per_connection_buffer_limit_bytes"),
    }
    endpoints = [{"lb_endpoints": [{"endpoint": {"address": {"socket_address": {}}}}]}]
    cluster = {"name": "backend", "load_assignment": {"cluster_name": "backend", "endpoints": endpoints}}
    config = {
        "admin": {},
        "static_resources": {
            "listeners": [listener, *parts.pop("listeners")],
            "clusters": [cluster, *parts.pop("clusters")],
        },
        **{name: parts.pop(name) for name in ["overload_manager", "bootstrap_extensions", "stats_config"]},
    }
    manager |= parts
    gateway = await stack.envoy(config, await stack.bridge(await stack.redis()), own_process=True)
    assert await gateway.outcomes(2) == ["miss", "hit"]
    assert (await gateway.ask()).headers["ragweir-request-id"]


def test_the_parts_give_a_preflight_no_backends_key(stack):
    backends = {"a": {"url": "http://127.0.0.1:1", "key": "A_KEY"}}
    written = stack.write(policy(backends=backends, tenant="api_key"))
    routes = yaml.safe_load(ragweir("envoy", "--parts", "--policy", written).stdout)["routes"]
    first_keyed = next(place for place, route in enumerate(routes) if "A_KEY" in str(route))
    assert any(route["name"] == "preflight" for route in routes[:first_keyed])


async def test_the_sample_backend_retrieves_from_the_tenants_own_documents(stack):
    gateway = await stack.up(policy(), backend=sample_backend(stack.launcher))
    for tenant, question, best in [
        ("acme", "How long is the warranty on batteries?", ["warranty"]),
        ("acme", "My parcel arrived damaged, can I get a refund?", ["damaged-parcels", "refunds"]),
        ("globex", "How long is the warranty on batteries?", []),
        ("globex", "Can a deleted project be restored?", ["retention", "exports"]),
    ]:
        answer = (await gateway.ask(question, tenant=tenant)).json
        assert [source["id"] for source in answer["sources"]] == best, question
        assert answer["usage"]["total_tokens"] > len(question.split())
    assert (await gateway.ask(tenant="initech")).status == 403
    for body in [b"{", b"[]", b'{"question": 1}', b"\xff"]:
        assert (await gateway.ask(body)).status == 400


@pytest.mark.slow
async def test_the_replay_finds_every_second_answer_to_be_the_tenants_own_hit(stack):
    questions = [f'Can I pay for order {number}, "by card"?\n£{number}' for number in range(100)]
    with (stack.directory / "questions.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([["text"], *([question] for question in questions)])
    env = {"PYTHONPATH": str(ROOT / "tests"), "E2E_DIST": str(DIST)}
    script = stack.run(sys.executable, ROOT / "tests/drills/replay.py", "questions.csv", env=env)
    assert script.popen.wait(90) == 0, script.log
    report = script.log
    assert "different answers to: 100\n" in report
    assert "second replies that are not hits: 0\n" in report
