"""`mode: shadow` changes no reply, and counts what `enforce` would have done."""

import asyncio
import random

from harness import Answer, eventually, policy
from harness.crowd import until_open

ID = b"ragweir-request-id"
LIMITS = {"requests": {"requests": "14/day"}, "tokens": {"llm_tokens": "60/day"}}


def twin_routes(cache=(), **route):
    """/enforce and /shadow differ in their mode alone, and name the same limits."""

    def twin(mode):
        fields = {"name": mode, "match": {"path": f"/{mode}"}, "mode": mode, "reserve_tokens": 10}
        answer = {"llm_tokens": ["/usage/total_tokens"], "done_when": [{"data": "[DONE]"}]}
        return policy(limits=LIMITS, cache=cache, route=fields | {"answer": answer} | route)["routes"][0]

    return policy(limits=LIMITS, routes=[twin("enforce"), twin("shadow")])


async def counts(gateway, mode):
    prefix = {"enforce": "route.enforce.", "shadow": "route.shadow.shadow."}[mode]
    counters = await gateway.counters()
    return {name.removeprefix(prefix): count for name, count in counters.items() if name.startswith(prefix)}


def total(counts, *prefixes):
    return sum(count for name, count in counts.items() if name.startswith(prefixes))


async def counted(gateway, mode, requests):
    async def all_counted():
        now = await counts(gateway, mode)
        return total(now, "outcome.") == requests and now

    return await eventually(all_counted)


async def assert_untouched(gateway, backend, answer, body="What is a weir?", **request):
    """Both ends see on /shadow exactly what they see on a path that the policy does not match."""
    seen = []
    for path in ["/unmatched", "/shadow"]:
        backend.script(answer)
        calls = len(backend.calls)
        reply = await gateway.ask(body() if callable(body) else body, path=path, **request)
        assert len(backend.calls) == calls + 1
        call = backend.calls[-1]
        headers = [header for header in reply.headers.raw if header[0] not in (b"date", ID)]
        sent = [header for header in call.headers.items() if header[0] != ID.decode()]
        seen.append((reply.status, headers, reply.body, call.method, sent, call.body))
    assert seen[1] == seen[0]


async def test_no_request_or_reply_is_changed_even_in_an_outage(stack, backend):
    stale = {"ttl": "1s", "jitter": "0%", "stale_if_error": "1h", "stale_while_revalidate": "1h"}
    refreshing = {"refresh_cluster": "ragweir_refresh", "hot": {"hits": 2, "within": "1m"}}
    gateway, bridge, _ = await stack.apart(twin_routes(stale | refreshing, outage={"mode": "deny"}))
    plain = Answer({"answer": "a low dam", "usage": {"total_tokens": 1}})

    async def in_pieces():
        for piece in [b'{"question"', b': "In pieces?"}']:
            due = backend.received + len(piece)
            yield piece
            await eventually(lambda due=due: backend.received >= due)

    async def assert_all_untouched(tenant):
        for answer, request in [
            (plain, {}),
            (Answer({"answer": "a newer answer"}), {}),
            (plain, {"http2": True, "body": "Over HTTP/2?"}),
            (plain, {"body": in_pieces}),
            (plain, {"body": b"{not JSON"}),
            (plain, {"body": {"question": "x" * (600 << 10)}}),
            (plain, {"body": None, "method": "GET"}),
            (plain, {"tenant": None}),
            (plain, {"tenant": "*"}),
            (Answer(plain.body, gzip=True), {"body": "Zipped?", "headers": {"accept-encoding": "br"}}),
            (Answer(chunks=[b"data: {}\n\n", b"data: [DONE]\n\n"]), {"body": "Streamed?"}),
            (Answer(b"broken", status=500), {"body": "Broken?"}),
        ]:
            await assert_untouched(gateway, backend, answer, **{"tenant": tenant} | request)

    await assert_all_untouched("acme")
    for _ in range(16):
        await assert_untouched(gateway, backend, plain, tenant="busy")
    await assert_untouched(gateway, backend, plain, tenant="stale")
    # Longer than the ttl.
    await asyncio.sleep(1.2)
    await assert_untouched(gateway, backend, Answer(b"broken", status=503), tenant="stale")
    await counted(gateway, "shadow", 30)

    bridge.process.kill()
    await assert_all_untouched("globex")
    would_have = await counted(gateway, "shadow", 42)
    for reason in ["tenant_required", "tenant_invalid", "rate_limit_exceeded", "outage"]:
        assert would_have[f"outcome.refused.reason.{reason}"] > 0
    assert total(would_have, "outcome.hit.") > 0
    # A background refresh would be a call that no client made.
    assert len(backend.calls) == 2 * 42


async def test_the_counters_equal_those_of_enforcing_on_the_same_traffic(stack, backend):
    gateway = await stack.up(twin_routes())
    backend.default = lambda call: Answer(headers={"set-cookie": "a=b"} if b"cookie" in call.body else {})
    pick = random.Random(7)
    traffic = [
        *({"tenant": "repeats", "body": f"question {pick.randrange(3)}"} for _ in range(17)),
        *({"tenant": "spends", "body": f"question {number}"} for number in range(7)),
        {"tenant": "spends", "body": "question 0"},
        {"tenant": None},
        {"body": b"{not JSON"},
        {"body": "cookie"},
        {},
        {"headers": {"cache-control": "no-cache"}},
        "purge",
        {},
        {},
    ]
    sent = 0
    for request in traffic:
        if request == "purge":
            await gateway.purge(tenant="acme")
            continue
        await gateway.ask(path="/enforce", **request)
        assert (await gateway.ask(path="/shadow", **request)).status == 200
        sent += 1
        # A shadow's reply does not wait for its verdict, so the next request could overtake that.
        await counted(gateway, "shadow", sent)

    backend.default = Answer(gate=asyncio.Event())
    calls = len(backend.calls)
    crowd = [gateway.ask(path=path, tenant="crowd") for path in ["/enforce", "/shadow"] * 5]
    crowd = asyncio.gather(*crowd)
    await eventually(lambda: len(backend.calls) == calls + 1 + 5)
    await until_open(gateway, 10)
    # By the time that later requests have been to the bridge and back, the crowd's have too.
    for path in ["/shadow", "/enforce"]:
        backend.script(Answer())
        await gateway.ask(path=path, tenant="latecomer")
    backend.default.gate.set()
    await crowd

    enforced = await counted(gateway, "enforce", sent + 6)
    shadowed = await counted(gateway, "shadow", sent + 6)
    assert shadowed == enforced
    for name in ["outcome.hit.", "outcome.collapsed.", "limit.requests.", "limit.tokens.", "unstored."]:
        assert total(enforced, name) > 0, name


async def test_a_backend_that_answers_before_the_bridge_does_not_skew_the_hit_rate(stack, backend):
    gateway, bridge, _ = await stack.apart(twin_routes(limits=[]) | {"bridge": {"timeout": "20s"}})
    bridge.process.freeze()
    for number in range(12):
        assert (await gateway.ask(f"question {number % 3}", path="/shadow")).status == 200
    bridge.process.thaw()
    shadowed = await counted(gateway, "shadow", 12)
    assert total(shadowed, "outcome.miss.") == 3
    assert total(shadowed, "outcome.hit.", "outcome.collapsed.") == 9


async def test_enforcing_starts_with_an_empty_cache_and_full_buckets(stack):
    redis = await stack.redis()
    limits = {"daily": {"requests": "2/day"}}
    shadow = await stack.up(policy(limits=limits, route={"mode": "shadow"}), redis=redis)
    assert await shadow.statuses(3) == [200, 200, 200]

    async def would_refuse():
        counters = await shadow.counters()
        return counters.keys() >= {"route.ask.shadow.limit.daily.refusals", "route.ask.shadow.event.stored"}

    await eventually(would_refuse)
    enforce = await stack.up(policy(limits=limits), redis=redis)
    assert await enforce.outcomes(2) == ["miss", "hit"]
    assert (await enforce.ask()).status == 429


async def test_the_copies_of_bodies_have_a_bound(stack, backend):
    """32 MiB for a tenant, which the third of these passes."""
    gateway = await stack.up(policy(max_body="16MiB", route={"mode": "shadow", "name": "shadow"}))
    gate, start = asyncio.Event(), b'{"question": "a"' + b" " * (14 << 20)

    async def stalling():
        yield start
        await gate.wait()
        yield b"}"

    calls = []
    for sent in range(len(start), 4 * len(start), len(start)):
        calls.append(asyncio.create_task(gateway.ask(stalling())))
        await eventually(lambda sent=sent: backend.received >= sent, 30)
    gate.set()
    assert [reply.status for reply in await asyncio.gather(*calls)] == [200] * 3
    assert total(await counted(gateway, "shadow", 3), "outcome.bypass") == 1
