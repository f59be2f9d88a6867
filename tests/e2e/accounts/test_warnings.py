"""Budgets' warnings, and finding the tenant that matters."""

import asyncio
import base64
from decimal import Decimal

import pytest
from harness import Answer, Backend, eventually, ragweir
from harness.billing import POLICY, Customer, completion
from standardwebhooks import Webhook

SECRET = "whsec_" + base64.b64encode(b"a secret of the operator's own").decode()


async def fleet(stack, receiver):
    redis, options = await stack.redis(), {"env": {"RAGWEIR_WEBHOOK_SECRET": SECRET}}
    bridges = [
        await stack.bridge(redis, f"--webhook=http://{receiver.address}/hook", **options) for _ in range(2)
    ]
    return [await stack.envoy(stack.envoy_config(POLICY), bridge) for bridge in bridges], bridges, redis


def events(receiver):
    return [Webhook(SECRET).verify(call.body, dict(call.headers)) for call in receiver.calls]


async def spend(gateways, tenant, calls):
    """Each call costs a tenth of the budget."""
    for number in calls:
        reply = await (customer := Customer(gateways[number % 2], tenant)).chat(number)
        await customer.spent(str(min(Decimal(number + 1) / 10, 1)))
    return reply


async def test_two_gateways_and_bridges_send_each_warning_once_and_again_until_it_is_taken(stack, backend):
    backend.default = completion()
    async with Backend(Answer(b"")) as receiver:
        gateways, bridges, redis = await fleet(stack, receiver)
        receiver.script(Answer(status=500))
        await spend(gateways, "acme", range(2))
        assert (await Customer(gateways[0], "acme").chat("outsized", max_tokens=900)).status == 429
        await spend(gateways, "acme", range(2, 7))
        assert (await gateways[0].api("warnings"))["warnings"] == []
        assert (await spend(gateways, "acme", range(7, 14))).status == 429
        await eventually(lambda: len(receiver.calls) == 3)
        first, *taken = events(receiver)
        warning, spent = sorted(taken, key=lambda event: event["spent"])
        assert warning == first
        resets_at = (await Customer(gateways[0], "acme").account())["limits"]["month"]["resets_at"]
        about = {"tenant": "acme", "limit": "month", "amount": 1, "resets_at": resets_at}
        assert warning == about | {
            "id": receiver.calls[0].headers["webhook-id"],
            "type": "budget.warning",
            "spent": 0.8,
        }
        assert spent == about | {"id": spent["id"], "type": "budget.spent", "spent": 1}
        await eventually(lambda: not redis.client.exists("ragweir:{warnings}:due"))
        assert len(receiver.calls) == 3
        assert sum(bridge.process.log.count('"budget.warning"') for bridge in bridges) == 1
        metrics = [await gateway.bridge_metrics() for gateway in gateways]
        assert sum(one['ragweir_bridge_budget_warnings_total{type="budget.spent"}'] for one in metrics) == 1
        stored = redis.client.hget("ragweir:{warnings}:bodies", warning["id"])
        assert stored in (b"1" + receiver.calls[0].body, "1" + receiver.calls[0].body.decode())

        await gateways[0].api("tenants/acme", {"limits": {"month": {"spend": 1.2}}})

        async def is_admitted():
            return (await Customer(gateways[0], "acme").chat("more")).status == 200

        await eventually(is_admitted, every=0.2)
        await eventually(lambda: len(receiver.calls) == 4)
        assert (events(receiver)[-1]["type"], events(receiver)[-1]["amount"]) == ("budget.warning", 1.2)


@pytest.mark.slow
@pytest.mark.timeout(200)
async def test_a_warning_outlasts_a_killed_bridge_and_a_receiver_that_is_down_for_a_minute(stack, backend):
    backend.default = completion()
    async with Backend(Answer(gate=asyncio.Event())) as receiver:
        gateways, bridges, _ = await fleet(stack, receiver)
        await spend(gateways, "acme", range(8))
        await eventually(lambda: receiver.calls)
        for bridge in bridges:
            bridge.process.kill()
    bridges[0].process.start()
    await asyncio.sleep(60)
    async with Backend(Answer(b""), port=receiver.port) as again:
        await eventually(lambda: again.calls, seconds=45)
        assert events(again) == events(receiver)


async def test_tenants_are_searched_and_sorted(stack, backend):
    backend.default = completion()
    gateway = await stack.up(POLICY | {"tenants": {"Small Fry": {"month": {"spend": 0.25}}}})
    asked = {"Big Spender": range(5), "Small Fry": range(5), "saver": [0] * 4} | {
        f"crowd {number:02}": [0] for number in range(60)
    }
    for tenant, questions in asked.items():
        for question in questions:
            await Customer(gateway, tenant).chat(question)

    async def listed(**query):
        page = await gateway.api("tenants", **query)
        return page["tenants"] + (await listed(**query | {"after": page["next"]}) if page["next"] else [])

    async def are_counted():
        return sum(one["requests"] for one in await listed(sort="spend")) == 74

    await eventually(are_counted)
    for order, first in {
        "name": "Big Spender",
        "spend": "Big Spender",
        "budget_used": "Small Fry",
        "refused": "Small Fry",
        "saved": "saver",
    }.items():
        names = [one["tenant"] for one in await listed(sort=order)]
        assert (names[0], sorted(names)) == (first, sorted(asked))
    [found] = await listed(search="ALL f")
    assert (found["tenant"], found["budget_used"], found["spend"]) == (
        "Small Fry",
        Decimal("0.8"),
        Decimal("0.2"),
    )


@pytest.mark.parametrize(
    "limit", ["{ requests: 5/s, warn_at: 50% }", "{ requests: 5, each: day, per: caller, warn_at: 50% }"]
)
def test_a_warning_that_could_never_come_is_refused(tmp_path, limit):
    (tmp_path / "policy.yaml").write_text(f"tenant: caller\nlimits: {{ a: {limit} }}\nroutes: []")
    assert "only a budget without `per` gives warnings" in ragweir("check", tmp_path / "policy.yaml").stderr
