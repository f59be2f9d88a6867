"""`ragweir up` reloads on SIGHUP and drains on SIGTERM, and loses nothing by either."""

import asyncio
import signal

import httpx
import pytest
from harness import Answer, Issuer, eventually, policy
from harness.reloader import Reloader
from harness.steady import SteadyClients
from harness.tenant import BUDGET, TOKEN_LIMIT

ACME, GLOBEX = {"x-api-key": "acme-key"}, {"x-api-key": "globex-key"}
CHARGED = 'ragweir_bridge_llm_tokens_charged_total{{tenant="{}"}}'.format


def edition(number, **fields):
    """Replies show the number as their request limit."""
    limits = {"requests": {"requests": f"{1_000_000 + number}/day"}, "tokens": TOKEN_LIMIT}
    route = {"api": "json", "reserve_tokens": 500, "answer": {"llm_tokens": ["/usage/total_tokens"]}}
    return policy(limits=limits, route=route, bridge={"timeout": "20s"}) | fields


def edition_of(reply):
    return int(reply.headers["x-ratelimit-limit-requests"]) - 1_000_000


@pytest.mark.parametrize("reloads", [8, pytest.param(50, marks=pytest.mark.slow)])
async def test_reloads_and_a_drain_under_load_drop_no_request_and_lose_no_charge(stack, backend, reloads):
    redis, keys = await stack.redis(), stack.directory / "keys"
    keys.write_text("acme=acme-key\nglobex=globex-key")
    flags, env = ["--api-keys", keys, "--backend-key=KEY"], {"KEY": "provider-key"}
    gateway = await stack.up(edition(0), *flags, redis=redis, workers=2, env=env, own_process=True)
    gateway.http.timeout = 300
    reloader, gate = Reloader(gateway), asyncio.Event()
    backend.default = lambda call: Answer(gate=gate) if b"slow" in call.body else Answer(delay=0.05)

    async with SteadyClients(gateway, headers=ACME) as load:
        slow = asyncio.create_task(gateway.ask("slow", headers=GLOBEX))
        for number in range(1, reloads + 1):
            keys.write_text(f"acme=acme-key\nglobex=globex-key\nnewcomer=key-{number}")
            # A policy may come back while its last copy is still finishing.
            assert "reloaded" in await reloader.reload(edition(number % 7))
            reply = await gateway.ask("new", headers={"x-api-key": f"key-{number}"})
            assert edition_of(reply) == number % 7
            assert (await gateway.ask("new", headers={"x-api-key": f"key-{number - 1}"})).status == 401

        keys.write_text("acme=acme-key\nglobex=globex-key\nnewcomer=hunter2")
        long_wait = edition(9)
        long_wait["routes"][0]["cache"]["wait"] = "10m"
        wrong = {"limitz": edition(9, limitz={}), "`hold_headers`": edition(9, hold_headers=False)}
        for cause, written in (wrong | {"`wait`": long_wait}).items():
            assert cause in await reloader.reload(written)
        assert (await gateway.ask(headers={"x-api-key": "hunter2"})).status == 401
        keys.write_text("acme=acme-key\nhunter2")
        assert "keys, line 2: write TENANT=KEY" in await reloader.reload(edition(9))
        await load.served(12)
        assert edition_of(load.replies[-1][1]) == reloads % 7

        keys.write_text("acme=acme-key\nglobex=globex-key")
        added = edition(8)
        added["routes"].append({"name": "claude", "match": {"path": "/claude"}, "api": "anthropic-messages"})
        assert "reloaded" in await reloader.reload(added)
        await gateway.ask(path="/claude", headers=GLOBEX)
        [claude] = (call for call in backend.calls if call.path == "/claude")
        assert claude.headers["x-api-key"] == "provider-key"

    assert {reply.status for _, reply in load.replies} == {200}
    acme_calls = [call for call in backend.calls if call.headers["x-tenant-id"] == "acme"]
    assert len(acme_calls) == len({question for question, _ in load.replies}), "an answer was fetched twice"

    async def is_reported():
        return (await gateway.bridge_metrics()).get(CHARGED("acme")) == 10 * len(acme_calls)

    await eventually(is_reported)
    assert "hunter2" not in gateway.process.log

    gateway.process.popen.send_signal(signal.SIGTERM)

    async def refuses_connections():
        try:
            (await gateway.connect())[1].close()
        except ConnectionError:
            return True

    await eventually(refuses_connections)
    assert not slow.done()
    gate.set()
    assert (await slow).status == 200
    assert await asyncio.to_thread(gateway.process.popen.wait, 20) == 0

    # The call that outlasted every reload and the gateway was stored, and its reservation returned.
    successor = await stack.up(edition(0), redis=redis)
    for tenant, question, calls in [("globex", "slow", 1), ("acme", "question 0", len(acme_calls))]:
        reply = await successor.ask(question, tenant=tenant)
        spent = BUDGET - int(reply.headers["x-ratelimit-remaining-tokens"])
        assert (reply.outcome, spent) == ("hit", 10 * calls)


@pytest.mark.slow
async def test_a_reload_takes_a_new_key_set_and_a_second_signal_ends_a_drain(stack, backend, issuer):
    (folder := stack.directory / "next").mkdir()
    successor = Issuer(folder)
    gateway = await stack.up(edition(0, tenant={"claim": "sub"}), "--jwks", issuer.jwks, own_process=True)
    reloader = Reloader(gateway)

    async def statuses():
        return [
            (await gateway.ask(headers=signer.bearer(sub="ann"))).status for signer in [issuer, successor]
        ]

    assert await statuses() == [200, 401]
    issuer.jwks.write_text(successor.jwks.read_text())
    assert "reloaded" in await reloader.reload()
    assert await statuses() == [401, 200]

    # Only Envoy can tell that this one is wrong.
    issuer.jwks.write_text('{"keys": [{"kty": "RSA"}]}')
    assert "Envoy refused its new `auth` config" in await reloader.reload(edition(1, tenant={"claim": "sub"}))
    assert edition_of(await gateway.ask(headers=successor.bearer(sub="ann"))) == 0

    backend.default = Answer(gate=asyncio.Event())
    endless = asyncio.create_task(gateway.ask("endless", headers=successor.bearer(sub="ann")))
    await eventually(lambda: b"endless" in backend.calls[-1].body)
    gateway.process.popen.send_signal(signal.SIGTERM)
    await gateway.process.until(lambda: "finishing the requests" in gateway.process.log)
    gateway.process.popen.send_signal(signal.SIGTERM)
    assert await asyncio.to_thread(gateway.process.popen.wait, 10) == 0
    with pytest.raises(httpx.TransportError):
        await endless
