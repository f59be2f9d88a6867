"""The admin API's refusals and limits, and the commands that call it."""

import json

import pytest
from harness import eventually, ragweir
from harness.library import Library, Shelf, library_policy, question

MALFORMED = [
    (b"", "body"),
    (b"tenant=acme", "body"),
    (b'["acme"]', "body"),
    (b'{"tenant":"acme"} {}', "body"),
    (b'{"tenant":"acme","tenant":"globex"}', "tenant"),
    ({"documents": ["a"]}, "tenant"),
    ({"tenant": ""}, "tenant"),
    ({"tenant": None}, "tenant"),
    ({"tenant": "a" * 257}, "tenant"),
    ({"tenant": "ac\nme"}, "tenant"),
    ({"tenant": "acme", "document": ["a"]}, "document"),
    ({"tenant": "acme", "documents": []}, "documents"),
    ({"tenant": "acme", "documents": None}, "documents"),
    ({"tenant": "acme", "documents": "a"}, "documents"),
    ({"tenant": "acme", "documents": ["a", 1.5]}, "documents[1]"),
    ({"tenant": "acme", "documents": ["a", "x" * 1025]}, "documents[1]"),
    ({"tenant": "acme", "documents": ["a", {"version": 2}]}, "documents[1].id"),
    ({"tenant": "acme", "documents": [{"id": "a", "version": "new"}]}, "documents[0].version"),
    ({"tenant": "acme", "documents": [{"id": "a", "v": 2}]}, "documents[0].v"),
    ({"tenant": "acme", "documents": ["a"] * 10_001}, "10000"),
    ({"tenant": "acme", "namespace": None}, "namespace"),
    ({"tenant": "acme", "index_version": "v2"}, "index_version"),
    ({"tenant": "acme", "soft": "yes"}, "soft"),
]


@pytest.fixture(autouse=True)
def library(backend):
    return Library(backend)


async def post(gateway, body):
    content = body if isinstance(body, bytes) else json.dumps(body).encode()
    return await gateway.http.post(f"http://{gateway.admin}/v1/purge", content=content)


async def test_a_malformed_purge_names_its_field_and_purges_nothing(stack):
    gateway = await stack.up(library_policy())
    shelf = await Shelf(gateway, a=question("a"), unknown=question(known=False)).fill()
    for body, field in MALFORMED:
        response = await post(gateway, body)
        assert response.status_code == 400, body
        assert field in response.json()["error"]["message"], response.text
        assert response.json()["error"].keys() == {"message", "type", "code"}

    # Any purge that had slipped through is in force by the time that a later one returns.
    await gateway.purge(tenant="initech")
    assert await shelf.voided() == set()


async def test_a_purge_may_reach_each_limit_but_not_pass_it(stack):
    gateway = await stack.up(library_policy())
    longest = "é" * 512
    shelf = await Shelf(gateway, last=question(9_998), long=question(longest), other=question("a")).fill()
    body = json.dumps({"tenant": "acme", "documents": [*range(9_999), longest]}).encode().ljust(1 << 20)

    assert (await post(gateway, body + b" ")).status_code == 413
    assert (await post(gateway, body)).status_code == 200
    assert await shelf.voided() == {"last", "long"}
    await gateway.purge(tenant="t" * 256)


async def test_the_commands_send_the_token_and_never_show_it(stack):
    gateway = await stack.up(library_policy(), env={"RAGWEIR_ADMIN_TOKEN": "the-right-token"})
    shelf = await Shelf(gateway, a=question("a")).fill()
    purge = ("purge", "--tenant=acme", f"--admin=http://{gateway.admin}")

    for command in (purge, ("hot", "--admin", gateway.admin)):
        for env in ({}, {"RAGWEIR_ADMIN_TOKEN": "a-wrong-token"}):
            refused = ragweir(*command, env=env)
            assert refused.returncode == 1
            assert "RAGWEIR_ADMIN_TOKEN" in refused.stderr
            assert "a-wrong-token" not in refused.stderr
    assert await shelf.voided() == set()

    assert ragweir(*purge, env={"RAGWEIR_ADMIN_TOKEN": "the-right-token"}).returncode == 0
    assert await shelf.voided() == {"a"}


async def test_the_command_fails_whenever_the_purge_may_not_be_in_force(stack):
    redis = await stack.redis()
    bridge = await stack.bridge(redis)
    refused = ragweir("purge", "--admin", bridge.admin, "--tenant=acme", "--document=")
    assert (refused.returncode, refused.stdout) == (1, "")
    assert "documents[0]" in refused.stderr

    redis.process.kill()
    unsure = ragweir("purge", "--admin", bridge.admin, "--tenant=acme")
    assert (unsure.returncode, unsure.stdout) == (1, "")
    assert "503" in unsure.stderr

    bridge.process.kill()
    assert "no answer from the bridge" in ragweir("purge", "--admin", bridge.admin, "--tenant=acme").stderr


async def test_hot_lists_the_most_asked_keys_first(stack):
    cache = {"hot": {"hits": 3, "within": "1m"}, "refresh_cluster": "ragweir_refresh"}
    gateway = await stack.up(library_policy(cache=cache))
    await gateway.outcomes(40, question("a"), tenant="r&d")
    await gateway.outcomes(10, question("a"))

    def tenants(*flags):
        header, *rows = ragweir("hot", "--admin", gateway.admin, *flags).stdout.splitlines()
        assert header.split() == ["HITS", "TENANT", "ROUTE", "KEY"]
        return [row.split()[1] for row in rows]

    await eventually(lambda: tenants() == ["r&d", "acme"])
    assert tenants("--limit=1") == tenants("--tenant=r&d") == ["r&d"]
    assert tenants("--route=other") == []
