"""The Kubernetes manifests' filters, in real Envoy with each project's kind of listener."""

import functools
import hashlib
import itertools
import json

import jsonpath_ng.ext
import pytest
import yaml
from harness import DIST, ROOT, Answer, policy

BRIDGES = "ragweir-bridge.ragweir.svc.cluster.local:9700"
SECRET = {"RAGWEIR_BRIDGE_SECRET": "a secret"}
TYPES = "type.googleapis.com/envoy."
FILTERS = "envoy.filters.http."
ORIGIN = "https://app.test"
MODULE = DIST / "ragweir.wasm"
# Envoy Gateway's default order, from internal/xds/translator/httpfilters.go, of the filters that matter here.
ENVOY_GATEWAY_GUARDS = ["cors", "ext_authz", "api_key_auth", "basic_auth", "oauth2", "jwt_authn"]
ENVOY_GATEWAY_ORDER = [*ENVOY_GATEWAY_GUARDS, "lua", "wasm", "geoip", "rbac", "ratelimit", "router"]
# Istio's, from pilot/pkg/networking/core/listener_builder.go. An extension goes where its phase is.
ISTIO_ORDER = ["ext_authz", "AUTHN", "jwt_authn", "AUTHZ", "rbac", "STATS", "fault", "cors", "router"]


@functools.cache
def specs(file):
    return {one["kind"]: one["spec"] for one in yaml.safe_load_all((ROOT / "envoy" / file).read_text())}


def istio_patches(file, kind):
    return [
        patch for patch in specs(f"istio/{file}")["EnvoyFilter"]["configPatches"] if patch["applyTo"] == kind
    ]


def istio_value(file, kind):
    return istio_patches(file, kind)[0]["patch"]["value"]


def istio_order(file):
    """Applies the manifest's patches as Istio does: one after another."""
    phase = specs(f"istio/{file}").get("TrafficExtension", {}).get("phase")
    order = ["ragweir" if name == phase else name for name in ISTIO_ORDER if name == phase or name.islower()]
    for patch in istio_patches(file, "HTTP_FILTER"):
        matched = patch["match"]["listener"]["filterChain"]["filter"].get("subFilter")
        place = order.index(matched["name"].removeprefix(FILTERS)) if matched else 0
        if patch["patch"]["operation"] == "REMOVE":
            del order[place]
        else:
            place = {"INSERT_FIRST": 0, "INSERT_BEFORE": place}[patch["patch"]["operation"]]
            order.insert(place, patch["patch"]["value"]["name"].removeprefix(FILTERS))
    return order


def envoy_gateway_order(present):
    """Applies `filterOrder` as Envoy Gateway does: move by move, skipping one that names an absent filter."""
    order = [name for name in ENVOY_GATEWAY_ORDER if name in present]
    for move in specs("envoy-gateway/ragweir.yaml")["EnvoyProxy"]["filterOrder"]:
        name, other = (move[field].removeprefix(FILTERS) for field in ("name", "after"))
        if name in order and other in order:
            order.remove(name)
            order.insert(order.index(other) + 1, name)
    return order


def wasm_filter(name, written, code, variables):
    """Both control planes pass the policy as JSON."""
    text = {
        "@type": "type.googleapis.com/google.protobuf.StringValue",
        "value": json.dumps(written | {"bridge": {"timeout": "5s"}}),
    }
    vm = {
        "runtime": "envoy.wasm.runtime.v8",
        "code": code,
        "environment_variables": {"host_env_keys": variables},
    }
    config = {"name": "ragweir", "configuration": text, "vm_config": vm}
    return {
        "name": name,
        "typed_config": {"@type": f"{TYPES}extensions.filters.http.wasm.v3.Wasm", "config": config},
    }


def as_istio(file, config, listener, manager, filters):
    """Its agent fetches the module, and hands Envoy the file."""
    local = {"local": {"filename": str(MODULE)}}
    if extension := specs(f"istio/{file}").get("TrafficExtension"):
        variables = [entry["name"] for entry in extension["wasm"]["vmConfig"]["env"]]
        ragweir = wasm_filter("ragweir", extension["wasm"]["pluginConfig"], local, variables)
    else:
        ragweir = istio_value(file, "EXTENSION_CONFIG")
        ragweir["typed_config"]["config"]["vm_config"]["code"] = local
        ragweir["typed_config"]["config"]["configuration"]["value"] += "bridge: { timeout: 5s }\n"
    added = [
        patch["patch"]["value"] for patch in istio_patches(file, "HTTP_FILTER") if "value" in patch["patch"]
    ]
    filters |= {value["name"].removeprefix(FILTERS): value for value in added} | {"ragweir": ragweir}
    manager["http_filters"] = [filters[name] for name in istio_order(file) if name in filters]
    manager |= istio_value("gateway.yaml", "NETWORK_FILTER")["typed_config"]
    listener |= istio_value("gateway.yaml", "LISTENER")
    config["static_resources"]["clusters"].append(istio_value("gateway.yaml", "CLUSTER"))


def as_envoy_gateway(config, listener, manager, filters):
    """Its Wasm filter is off but for one route, and Envoy fetches the module over HTTP."""
    kinds, name = (
        specs("envoy-gateway/ragweir.yaml"),
        f"{FILTERS}wasm/envoyextensionpolicy/default/ragweir/wasm/0",
    )
    [wasm], clients = kinds["EnvoyExtensionPolicy"]["wasm"], kinds["ClientTrafficPolicy"]
    remote = {
        "http_uri": {"uri": "http://modules/ragweir.wasm", "cluster": "backend", "timeout": "10s"},
        "sha256": hashlib.sha256(MODULE.read_bytes()).hexdigest(),
    }
    filters["wasm"] = wasm_filter(name, wasm["config"], {"remote": remote}, wasm["env"]["hostKeys"]) | {
        "disabled": True
    }
    manager["route_config"]["virtual_hosts"][0]["routes"][0]["typed_per_filter_config"] = {
        name: {"@type": f"{TYPES}config.route.v3.FilterConfig", "config": {}}
    }

    def size(text):
        return int(text.removesuffix("Mi")) << 20

    manager |= {
        "http_filters": [filters[name] for name in envoy_gateway_order(filters)],
        "common_http_protocol_options": {"headers_with_underscores_action": "REJECT_REQUEST"},
        "path_with_escaped_slashes_action": "UNESCAPE_AND_REDIRECT",
        "http_protocol_options": {
            "ignore_http_11_upgrade": [
                {one["type"].lower(): one["value"]} for one in clients["http1"]["ignoredUpgradeTypes"]
            ]
        },
        "http2_protocol_options": {
            "initial_stream_window_size": size(clients["http2"]["initialStreamWindowSize"]),
            "initial_connection_window_size": size(clients["http2"]["initialConnectionWindowSize"]),
        },
    }
    listener["per_connection_buffer_limit_bytes"] = size(clients["connection"]["bufferLimit"])
    for operation in (patch["operation"] for patch in kinds["EnvoyPatchPolicy"]["jsonPatches"]):
        if "jsonPath" in operation:
            [found] = jsonpath_ng.ext.parse(operation["jsonPath"]).find(listener)
            found.value[operation["path"].removeprefix("/")] = operation["value"]
        else:
            config["static_resources"]["clusters"].append(operation["value"])


def test_the_copied_fragments_are_what_ragweir_envoy_prints(stack):
    printed, kinds = (
        stack.envoy_config(policy(), "--parts", "--bridge", BRIDGES),
        specs("envoy-gateway/ragweir.yaml"),
    )
    assert istio_value("gateway.yaml", "CLUSTER") == printed["clusters"][0]
    assert kinds["EnvoyPatchPolicy"]["jsonPatches"][-1]["operation"]["value"] == printed["clusters"][0]
    assert yaml.safe_load(kinds["EnvoyProxy"]["bootstrap"]["value"]) == {
        "stats_config": printed["stats_config"]
    }
    merged = istio_value("gateway.yaml", "NETWORK_FILTER")["typed_config"]
    for name in ["request_timeout", "request_headers_timeout"]:
        assert merged[name] == printed[name]
    assert (
        kinds["ClientTrafficPolicy"]["timeout"]["http"]["requestReceivedTimeout"]
        == printed["request_timeout"]
    )


def test_envoy_gateway_runs_every_guard_before_wasm_whichever_are_present():
    wanted = [*ENVOY_GATEWAY_GUARDS, "geoip", "rbac", "wasm", "ratelimit", "router"]
    optional = [name for name in ENVOY_GATEWAY_ORDER if name not in ("wasm", "router")]
    for count in range(len(optional) + 1):
        for absent in itertools.combinations(optional, count):
            order = envoy_gateway_order(set(ENVOY_GATEWAY_ORDER) - set(absent))
            assert [name for name in order if name != "lua"] == [
                name for name in wanted if name not in absent
            ]


def test_istio_runs_cors_and_every_guard_before_ragweir():
    guards = ["ext_authz", "jwt_authn", "rbac"]
    assert istio_order("ragweir.yaml") == [*guards, "fault", "cors", "ragweir", "router"]
    assert istio_order("traffic-extension.yaml") == ["cors", *guards, "ragweir", "fault", "buffer", "router"]


SHAPES = {
    "istio": functools.partial(as_istio, "ragweir.yaml"),
    "traffic-extension": functools.partial(as_istio, "traffic-extension.yaml"),
    "envoy-gateway": as_envoy_gateway,
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.slow
async def test_the_listener_serves_a_miss_and_a_hit(stack, backend, issuer, shape):
    config = stack.envoy_config(
        policy(tenant={"claim": "tenant"}), "--jwks", issuer.jwks, "--cors-origin", ORIGIN
    )
    listener = config["static_resources"]["listeners"][0]
    manager = listener["filter_chains"][0]["filters"][0]["typed_config"]
    _, cors, auth, _, router = manager["http_filters"]
    auth["typed_config"]["providers"]["tokens"]["payload_in_metadata"] = "the-providers-name"
    del manager["early_header_mutation_extensions"], config["static_resources"]["clusters"][1:]
    del (
        manager["route_config"]["virtual_hosts"][0]["routes"][:-1],
        config["static_resources"]["listeners"][1:],
    )
    SHAPES[shape](config, listener, manager, {"cors": cors, "jwt_authn": auth, "router": router})
    backend.default = lambda call: Answer(MODULE.read_bytes()) if call.path.endswith(".wasm") else Answer()
    gateway = await stack.envoy(config, await stack.bridge(await stack.redis(), env=SECRET), env=SECRET)
    backend.reset()

    def asker(**claims):
        return issuer.bearer(**{"sub": "ann", "tenant": "acme", "groups": ["hr"]} | claims)

    for http2 in [False, True]:
        long = f"{http2} " * 80_000
        assert await gateway.outcomes(2, long, headers=asker(), http2=http2) == ["miss", "hit"]
        assert await gateway.outcomes(1, long * 4, headers=asker(), http2=http2) == ["bypass"]
    assert (await gateway.ask(long, headers=asker(sub="bob"))).outcome == "hit"
    assert (await gateway.ask(long, headers=asker(tenant="globex"))).outcome == "miss"

    for outcome in ("miss", "hit"):
        reply = await gateway.ask(headers=asker() | {"origin": ORIGIN})
        assert (reply.outcome, reply.headers.get("access-control-allow-origin")) == (outcome, ORIGIN)
    # A request without a body is answered at its headers, so no later filter sees it.
    refused = await gateway.ask(None, headers=asker(tenant="") | {"origin": ORIGIN})
    assert (refused.status, refused.headers.get("access-control-allow-origin")) == (401, ORIGIN)

    from_java = await gateway.ask(long, headers=asker() | {"connection": "Upgrade", "upgrade": "TLS/1.2"})
    assert (from_java.status, from_java.outcome) == (200, "hit")
    assert len(backend.calls) == 6
