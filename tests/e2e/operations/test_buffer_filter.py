"""Where `allow_on_headers_stop_iteration` cannot be set, Envoy's buffer filter holds the request."""

import asyncio
import hashlib
import time

from harness import Answer, eventually, policy
from rig.envoy import http_filter

FLAG = "allow_on_headers_stop_iteration"
BYTES_READ = "downstream_cx_rx_bytes_total"


async def in_pieces(gateway, body, pieces=3):
    """Envoy has read each piece before the next is sent."""
    size = len(body) // pieces + 1
    for start in range(0, len(body), size):
        piece, read = body[start : start + size], await gateway.statistic(BYTES_READ)
        yield piece
        await gateway.until_statistic(BYTES_READ, read + len(piece))


async def test_only_misses_reach_the_backend_and_hits_outlive_it(stack, backend):
    limits = {"daily": {"requests": "20/day"}}
    ask = policy(limits=limits)["routes"][0]
    limited = {"name": "limited", "match": {"path": "/limited"}, "limits": ["daily"]}
    config = stack.envoy_config(policy(hold_headers=False, limits=limits, routes=[ask, limited]))
    assert FLAG not in str(config)
    gateway = await stack.envoy(config, await stack.bridge(await stack.redis()))

    for http2 in [False, True]:
        tenant = f"http2-{http2}"
        calls = len(backend.calls)
        assert await gateway.outcomes(2, tenant=tenant, http2=http2) == ["miss", "hit"]
        chunked = await gateway.ask(
            in_pieces(gateway, b'{"question": "What is a weir?"}'), tenant=tenant, http2=http2
        )
        assert chunked.outcome == "hit"
        assert await gateway.outcomes(2, None, method="GET", tenant=tenant, http2=http2) == ["miss", "hit"]
        assert (await gateway.ask(tenant=None, http2=http2)).status == 401
        assert len(backend.calls) == calls + 2

        large = b'{"question": "%s"}' % hashlib.shake_128().hexdigest(1 << 20).encode()
        for body in [large, in_pieces(gateway, large, 8)]:
            reply = await gateway.ask(body, tenant=tenant, http2=http2)
            assert reply.cache_status == {"fwd": "bypass", "detail": "too-large"}
            assert backend.calls[-1].body == large
        assert (
            await gateway.ask(in_pieces(gateway, large), path="/limited", tenant=tenant, http2=http2)
        ).status == 200
        assert backend.calls[-1].body == large

    calls = len(backend.calls)
    for path in ["/v1/ask", "/limited"]:
        assert await gateway.statuses(22, path=path, tenant=path) == [200] * 20 + [429] * 2
    assert len(backend.calls) == calls + 1 + 20

    gate = asyncio.Event()
    backend.script(Answer(gate=gate))
    calls = len(backend.calls)
    crowd = asyncio.gather(*(gateway.ask(tenant="crowd") for _ in range(10)))
    await eventually(lambda: len(backend.calls) > calls)
    gate.set()
    assert len({reply.body for reply in await crowd}) == 1
    assert len(backend.calls) == calls + 1

    await backend.__aexit__()
    assert (await gateway.ask("Anything new?", tenant="crowd")).status == 503
    assert await gateway.outcomes(3, tenant="crowd") == ["hit"] * 3


async def test_a_forgotten_setting_costs_a_delay_and_is_warned_of_once(stack, backend):
    config = stack.envoy_config(policy(limits={"daily": {"requests": "3/day"}}))
    del http_filter(config)["typed_config"]["config"][FLAG]
    gateway = await stack.envoy(config, await stack.bridge(await stack.redis()))

    started = time.monotonic()
    replies = await asyncio.gather(*(gateway.ask(http2=http2) for http2 in [False, True]))
    assert time.monotonic() - started > 1.5
    replies.append(await gateway.ask())
    assert [reply.cache_status for reply in replies] == [{"fwd": "bypass", "detail": "late-body"}] * 3
    assert [call.body for call in backend.calls] == [b'{"question": "What is a weir?"}'] * 3
    assert (await gateway.ask()).status == 429
    assert gateway.process.log.count("hold_headers: false") == 1
