"""Routes, tenants and sharing groups: who a request is taken to be."""

from harness import policy
from rig.envoy import http_filter, http_filters

ONE_A_DAY = {"daily": {"requests": "1/day"}}


def routes(**varied):
    """A route on /NAME for each set of fields."""
    return [
        policy(route={"name": name, "match": {"path": f"/{name}"}, **fields})["routes"][0]
        for name, fields in varied.items()
    ]


async def test_a_request_without_a_usable_tenant_never_reaches_the_backend(stack, backend):
    gateway = await stack.up(policy())
    missing = await gateway.ask(tenant=None)
    assert (missing.status, missing.json["error"]["code"]) == (401, "tenant_required")
    for values in [[b"acme", b"globex"], [b"acme", b"acme"], [b"*"], [b"caf\xe9"], [b"a\tb"], [b"x" * 257]]:
        reply = await gateway.ask(tenant=None, headers=[(b"x-tenant-id", value) for value in values])
        assert (reply.status, reply.json["error"]["code"]) == (400, "tenant_invalid"), values
    assert not backend.calls
    assert await gateway.outcomes(2, tenant="x" * 256) == ["miss", "hit"]


async def test_every_source_can_name_the_tenant(stack, issuer):
    def token(**claims):
        return issuer.bearer(**{"sub": "ann", **claims})

    verified = ["envoy.filters.http.jwt_authn", "jwt_payload", "team"]
    sources = {
        "header": ({"header": "X-Org"}, lambda name: {"headers": token() | {"x-org": name}}),
        "cookie": (
            {"cookie": "org"},
            lambda name: {"headers": token() | {"cookie": f"xorg=1; org={name}; b=2"}},
        ),
        "claim": ({"claim": "org"}, lambda name: {"headers": token(org=name)}),
        "metadata": ({"metadata": verified}, lambda name: {"headers": token(team=name)}),
        "query": ({"query": "org"}, lambda name: {"path": f"/query?a=1&org={name}"}),
        "param": ({"param": "org"}, lambda name: {"path": f"/orgs/{name}/ask"}),
        "body": ({"body": "/orgs/-1"}, lambda name: {"body": {"orgs": ["other", name]}}),
    }
    fields = {name: {"tenant": source, "limits": ["daily"]} for name, (source, _) in sources.items()}
    fields["param"]["match"] = {"path": "/orgs/{org}/ask"}
    config = stack.envoy_config(policy(limits=ONE_A_DAY, routes=routes(**fields)))
    # As in an Envoy of the user's own, whose checks ragweir is not told of.
    verifying = stack.envoy_config(policy(tenant={"claim": "org"}), "--jwks", issuer.jwks)
    http_filters(config).insert(0, http_filter(verifying, "auth"))
    gateway = await stack.envoy(config, await stack.bridge(await stack.redis()))

    for source, (_, request) in sources.items():
        base = {"path": f"/{source}", "headers": token(), "tenant": "not-this-one"}
        statuses = [(await gateway.ask(**base | request(f"{source}-{n}"))).status for n in (1, 2, 1)]
        assert statuses == [200, 200, 429], source
        # The same name from another source is the same tenant.
        by_header = await gateway.ask(path="/header", headers=token() | {"x-org": f"{source}-2"})
        assert by_header.status == 429, source
        if source != "param":
            assert (await gateway.ask(**base)).status == 401, source


async def test_a_fixed_value_the_caller_and_the_client_address_can_be_the_tenant(stack):
    sources = {"fixed": {"value": "everyone"}, "caller": "caller", "address": "client_ip"}
    fields = {name: {"tenant": source, "limits": ["daily"]} for name, source in sources.items()}
    gateway = await stack.up(policy(limits=ONE_A_DAY, routes=routes(**fields)))

    async def statuses(path, header, values):
        return [(await gateway.ask(path=path, headers={header: value})).status for value in values]

    assert await statuses("/fixed", "x-tenant-id", ["acme", "globex"]) == [200, 429]
    assert await statuses("/caller", "authorization", ["Bearer a", "Bearer b", "Bearer a"]) == [200, 200, 429]
    # A client cannot choose its own address.
    assert await statuses("/address", "x-forwarded-for", ["192.0.2.1", "192.0.2.2"]) == [200, 429]


async def test_a_token_that_nothing_verified_has_no_claims(stack, issuer, backend):
    gateway = await stack.up(policy(tenant={"claim": "tenant"}))
    assert (await gateway.ask(headers=issuer.bearer(tenant="acme"))).status == 401
    assert not backend.calls


async def test_share_caller_keeps_credentials_apart(stack):
    gateway = await stack.up(policy(cache={"share": "caller"}))
    for header in ["authorization", "x-api-key", "api-key", "cookie"]:
        for value in ["k=1", "k=2"]:
            assert await gateway.outcomes(2, headers={header: value}) == ["miss", "hit"], (header, value)
    assert await gateway.outcomes(2) == ["bypass", "bypass"]


async def test_credential_headers_replaces_the_usual_ones(stack):
    gateway = await stack.up(policy(cache={"share": "caller"}, credential_headers=["x-token"]))
    assert (await gateway.ask(headers={"x-token": "1", "cookie": "a=1"})).outcome == "miss"
    assert (await gateway.ask(headers={"x-token": "1", "cookie": "a=2"})).outcome == "hit"
    assert (await gateway.ask(headers={"x-token": "2"})).outcome == "miss"
    assert (await gateway.ask(headers={"authorization": "Bearer 1"})).outcome == "bypass"


async def test_share_caller_follows_a_user_across_renewed_tokens(stack, issuer, backend):
    gateway = await stack.up(
        policy(cache={"share": "caller"}, tenant={"value": "all"}), "--jwks", issuer.jwks
    )

    async def outcome(**claims):
        return (await gateway.ask(headers=issuer.bearer(**claims))).outcome

    assert await outcome(sub="ann", iat=1, jti="a") == "miss"
    assert await outcome(sub="bob", iat=1, jti="a") == "miss"
    assert await outcome(sub="ann", iat=1, jti="a", role="admin") == "miss"
    assert await outcome(sub="ann", iat=2, jti="b", exp=4_000_000_000) == "hit"
    assert backend.calls[0].headers["authorization"].startswith("Bearer ")


async def test_share_by_sources_needs_equal_values_and_compares_arrays_as_sets(stack, issuer):
    share = [{"claim": "groups"}, {"header": "x-region"}]
    gateway = await stack.up(policy(cache={"share": share}, tenant={"value": "all"}), "--jwks", issuer.jwks)

    async def outcome(region="eu", **claims):
        return (await gateway.ask(headers=issuer.bearer(**claims) | {"x-region": region})).outcome

    assert await outcome(sub="ann", groups=["hr", "staff"]) == "miss"
    assert await outcome(sub="bob", groups=["staff", "hr", "hr"]) == "hit"
    assert await outcome(sub="bob", groups=["staff", "hr"], region="us") == "miss"
    for groups in [["staff"], ["hr,staff"], ["hrstaff"], 1, 2]:
        assert await outcome(sub="eve", groups=groups) == "miss", groups
    assert await outcome(sub="eve") == "bypass"


async def test_the_first_matching_route_wins_and_other_requests_pass_untouched(stack, backend):
    limited = {"match": {"path": "/v1/ask", "methods": ["PUT"]}, "limits": ["daily"]}
    gateway = await stack.up(
        policy(limits=ONE_A_DAY, routes=routes(put=limited, rest={"match": {"prefix": "/v1/"}}))
    )
    assert await gateway.statuses(2, method="PUT") == [200, 429]
    assert await gateway.outcomes(2) == ["miss", "hit"]
    assert await gateway.outcomes(2, path="/v1/other", method="DELETE") == ["bypass", "bypass"]

    preflight = {"origin": "https://app.example", "access-control-request-method": "POST"}
    for request in [{"path": "/health"}, {"method": "OPTIONS", "body": None, "headers": preflight}]:
        reply = await gateway.ask(tenant=None, **request)
        assert (reply.status, reply.outcome) == (200, None)


async def test_an_envoy_route_is_matched_by_its_name(stack):
    varied = routes(wrong={"match": {"envoy_route": "other"}, "limits": ["daily"]})
    varied += routes(right={"match": {"envoy_route": "backend"}})
    gateway = await stack.up(policy(limits=ONE_A_DAY, routes=varied))
    assert await gateway.outcomes(2, path="/anything") == ["miss", "hit"]


async def test_respelling_a_path_does_not_escape_its_limit(stack):
    gateway = await stack.up(policy(limits=ONE_A_DAY))
    assert (await gateway.ask()).status == 200
    for path in [
        "//v1//ask",
        "/v1/./ask",
        "/x/../v1/ask",
        "/v1/%61sk",
        "/v1%2Fask",
        "/x/%2e%2e/v1/ask",
        "/v1/ask?",
    ]:
        assert (await gateway.ask(path=path)).status == 429, path
