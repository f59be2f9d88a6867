"""A filler's Envoy dies, or the backend does."""

import asyncio

from harness import Answer, Backend, eventually, policy
from harness.crowd import gather_crowd
from harness.tenant import Tenant, route

LEASE = 3


async def test_a_lease_and_a_slot_last_as_long_as_their_envoy(stack, backend):
    routes = [route("ask"), route("gpu", limits=["gpu"], cache=None)]
    limited = policy(limits={"gpu": {"concurrent": 1}}, routes=routes)
    gateway, bridge, redis = await stack.apart(limited)
    doomed = Tenant(gateway, "acme")
    survivor = Tenant(await stack.envoy(stack.envoy_config(limited), bridge), "acme")
    waiting = await gather_crowd(backend, redis, [doomed, survivor], "ask", Answer())
    backend.script(Answer(gate=waiting.gate))
    holding = doomed.start("gpu")
    await eventually(lambda: len(backend.calls) == 2)

    # Either would have lapsed by then, unless it was renewed.
    await asyncio.sleep(LEASE + 1)
    assert (await survivor.ask("gpu")).status == 429
    assert len(backend.calls) == 2

    gateway.process.kill()
    await asyncio.gather(waiting.filler, holding, *waiting.waiters[:4], return_exceptions=True)
    assert {reply.json["answer"] for reply in await asyncio.gather(*waiting.waiters[4:])} == {"answer 3"}

    async def slot_is_free():
        return (await survivor.ask("gpu")).status == 200

    await eventually(slot_is_free)


async def test_a_stale_answer_stands_in_for_a_timeout_a_reset_and_a_refused_connection(stack):
    async with Backend() as stack.backend:
        config = stack.envoy_config(policy(cache={"stale_if_error": "1m"}))
        [manager] = config["static_resources"]["listeners"][0]["filter_chains"][0]["filters"]
        *_, everything = manager["typed_config"]["route_config"]["virtual_hosts"][0]["routes"]
        everything["route"]["timeout"] = "1s"
        gateway = await stack.envoy(config, await stack.bridge(await stack.redis()))
        await gateway.ask()
        await Tenant(gateway, "acme").counted("route.ask.event.stored")
        await gateway.purge(tenant="acme", soft=True)

        stack.backend.default = Answer(gate=asyncio.Event())
        replies = [await gateway.ask()]
        asking = asyncio.create_task(gateway.ask())
        await eventually(lambda: len(stack.backend.calls) == 3)
    replies += [await asking, await gateway.ask(), await gateway.ask(http2=True)]

    assert {(reply.status, reply.json["answer"]) for reply in replies} == {(200, "answer 1")}
    statuses = [reply.cache_status["fwd-status"] for reply in replies]
    assert (statuses[0], statuses[2:]) == ("504", ["503", "503"])
    assert (await gateway.ask("never asked")).status == 503
