"""A budget of 1 and calls that cost 0.09, while Redis is away and gateways reload or stop."""

import asyncio
import signal

import pytest
from harness import eventually
from harness.billing import POLICY, Customer, completion
from harness.reloader import Reloader
from harness.wire import chat_chunk, sse

IMPATIENT = POLICY | {"bridge": {"timeout": "500ms"}}
FIT = 11


def begin(customer, name, count, **fields):
    return [
        asyncio.create_task(customer.chat(f"{name} {number}", **{"max_tokens": 90} | fields))
        for number in range(count)
    ]


async def served(customer, name, count):
    replies = [await customer.chat(f"{name} {number}", max_tokens=90) for number in range(count)]
    assert {reply.status for reply in replies} <= {200, 429}
    return sum(reply.status == 200 for reply in replies)


async def until_held(customer, amount):
    async def is_held():
        return str((await customer.account())["limits"]["month"]["held"]) == amount

    await eventually(is_held, seconds=20)


async def exit_status(gateway, seconds):
    return await asyncio.to_thread(gateway.process.popen.wait, seconds)


@pytest.fixture
async def two(stack, backend):
    """One tenant at two gateways, and their Redis."""
    backend.default, redis = completion(90), await stack.redis()
    return [Customer(await stack.up(IMPATIENT, redis=redis), "acme") for _ in range(2)], redis


async def test_calls_that_were_admitted_in_a_pause_are_held_after_it(two, backend):
    (here, there), redis = two
    assert await served(here, "first", 1) == 1
    await here.spent("0.09")
    backend.script(*[completion(90, gate=(gate := asyncio.Event()))] * 8)
    redis.process.freeze()
    long = begin(here, "long", 8)
    await eventually(lambda: len(backend.calls) == 9)
    redis.process.thaw()
    await until_held(here, "0.72")
    assert await served(there, "there", 6) + await served(here, "here", 6) == FIT - 9
    gate.set()
    await asyncio.gather(*long)
    await here.spent("0.99")


@pytest.mark.slow
async def test_holds_that_lapsed_in_an_outage_are_placed_again(two, backend):
    (here, there), redis = two
    backend.script(*[completion(90, gate=(gate := asyncio.Event()))] * FIT)
    here.gateway.http.timeout = 100
    long = begin(here, "long", FIT)
    await eventually(lambda: len(backend.calls) == FIT)
    redis.process.freeze()
    await asyncio.sleep(33)
    assert await served(here, "meanwhile", 3) == 0
    redis.process.thaw()
    assert await served(here, "at once", 3) == 0
    await until_held(here, "0.99")
    assert await served(there, "there", 3) == 0
    gate.set()
    await asyncio.gather(*long)
    await here.spent("0.99")


async def test_in_an_outage_a_tenant_that_is_new_to_a_gateway_gets_a_tenth_or_nothing(stack, backend):
    backend.default, redis = completion(90), await stack.redis()
    acme = Customer(await stack.up(IMPATIENT, redis=redis), "acme")
    assert await served(acme, "first", 13) == FIT
    await acme.spent("0.99")
    other = await stack.up(IMPATIENT, redis=redis)
    assert await served(Customer(other, "initech"), "first", 1) == 1
    redis.process.freeze()
    assert await served(Customer(other, "acme"), "again", 3) == 0
    assert await served(Customer(other, "globex"), "first", 3) == 1


async def test_reloads_in_an_outage_reopen_no_budget_and_a_drain_waits_for_redis(stack, backend):
    backend.default, redis = completion(90), await stack.redis()
    gateway = await stack.up(IMPATIENT, redis=redis, workers=2, own_process=True)
    acme, globex = Customer(gateway, "acme"), Customer(gateway, "globex")
    assert (await served(acme, "first", 13), await served(globex, "first", 1)) == (FIT, 1)
    await globex.spent("0.09")
    redis.process.freeze()
    for timeout in ("501ms", "502ms"):
        assert "reloaded" in await Reloader(gateway).reload(POLICY | {"bridge": {"timeout": timeout}})
        assert (await served(acme, timeout, 3), await served(globex, timeout, 4)) == (0, 4)
    assert await served(globex, "last", 4) == FIT - 9

    gateway.process.popen.send_signal(signal.SIGTERM)
    await asyncio.sleep(5)
    assert gateway.process.running
    redis.process.thaw()
    assert await exit_status(gateway, 30) == 0
    await Customer(await stack.up(POLICY, redis=redis), "globex").spent("0.99")


@pytest.mark.slow
async def test_a_drain_says_how_much_it_loses_if_redis_stays_away(stack, backend):
    backend.default, redis = completion(90), await stack.redis()
    gateway = await stack.up(IMPATIENT, redis=redis, own_process=True)
    acme = Customer(gateway, "acme")
    await served(acme, "first", 1)
    await acme.rows(1)
    redis.process.freeze()
    assert await served(acme, "lost", 3) == 3
    gateway.process.popen.send_signal(signal.SIGTERM)
    assert await exit_status(gateway, 60) == 1
    assert "the usage of 3 requests and a spend of 0.27, which are lost" in gateway.process.log


@pytest.mark.slow
async def test_streams_that_a_drain_cuts_are_charged(stack, backend):
    redis = await stack.redis()
    backend.default = sse(chat_chunk(content="word " * 50), asyncio.Event())
    gateway = await stack.up(POLICY, redis=redis, own_process=True)
    gateway.http.timeout = 100
    endless = begin(Customer(gateway, "acme"), "endless", 10, stream=True)
    await eventually(lambda: len(backend.calls) == 10)
    gateway.process.popen.send_signal(signal.SIGTERM)
    assert await exit_status(gateway, 60) == 0
    await asyncio.gather(*endless, return_exceptions=True)
    acme = Customer(await stack.up(POLICY, redis=redis), "acme")
    [row] = await acme.rows(10)
    assert (row["output_tokens"], row["estimated_spend"]) == (900, row["spend"])
    await acme.spent("0.9")


async def test_calls_with_no_maximum_fit_a_small_budget_while_money_is_left(stack, backend):
    backend.default = completion(100)
    acme = Customer(await stack.up(POLICY), "acme")
    statuses = []
    for number in range(12):
        statuses.append((await acme.chat(number, max_tokens=None)).status)
        await acme.spent(f"{len(backend.calls) / 10:g}")
    assert statuses == [200] * 10 + [429] * 2
