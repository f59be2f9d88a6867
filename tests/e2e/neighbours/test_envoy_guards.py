"""The printed timeouts, connection limit and overload manager, in real Envoy and at smaller values."""

import asyncio
import contextlib

import pytest
from harness import Answer, eventually, policy
from rig.bare import connect, request
from rig.envoy import http_filter

HEAP = "envoy.resource_monitors.fixed_heap"
CAP = 256 << 20
UPLOAD = 500_000
REFRESH = 0.05


def manager(config):
    return config["static_resources"]["listeners"][0]["filter_chains"][0]["filters"][0]["typed_config"]


def overload_setting(config, kind, name):
    [found] = [part for part in config["overload_manager"][kind] if part["name"].endswith(name)]
    return found["typed_config"]


def shrink(holder, name, value):
    """Fails if the printed config lacks the setting."""
    assert holder[name]
    holder[name] = value


def without_ragweir(config):
    """Envoy's buffer filter holds a body as ragweir does, and spares a new Envoy the compiling."""
    kind = "type.googleapis.com/envoy.extensions.filters.http.buffer.v3.Buffer"
    http_filter(config).update(name="buffer", typed_config={"@type": kind, "max_request_bytes": CAP})
    return config


async def start(stack, config, **options):
    return await stack.envoy(config, await stack.bridge(await stack.redis()), **options)


@pytest.mark.slow
def test_the_timers_allow_for_the_longest_wait_and_the_cap_for_the_workers(stack):
    patient = policy(cache={"wait": "20m"})
    whole, parts = stack.envoy_config(patient), stack.envoy_config(patient, "--parts")
    for name in ["request_timeout", "stream_idle_timeout"]:
        assert int(parts[name].removesuffix("s")) > 20 * 60
    for name in ["request_timeout", "stream_idle_timeout", "request_headers_timeout"]:
        assert parts[name] == manager(whole)[name]
    assert parts["overload_manager"] == whole["overload_manager"]

    configs = [stack.envoy_config(policy(), "--workers", workers) for workers in (1, 64)]
    few, many = (overload_setting(c, "resource_monitors", HEAP)["max_heap_size_bytes"] for c in configs)
    assert many - few >= 63 * (128 << 20)


@pytest.mark.slow
async def test_the_timeouts_end_stalled_and_held_requests_but_no_slow_answer(stack, backend):
    config = stack.envoy_config(policy())
    shrink(manager(config), "request_headers_timeout", "1s")
    shrink(manager(config), "request_timeout", "2s")
    gateway = await start(stack, config)
    gate, post = asyncio.Event(), request("/v1/ask", {"question": "slow"})
    get = b"GET /v1/ask?q=slow HTTP/1.1\r\nhost: rag.test\r\nx-tenant-id: acme\r\n\r\n"
    backend.default = Answer(gate=gate)

    async def ask(sent):
        [connection] = await connect([gateway.listen], 1)
        return await connection.ask(sent)

    fillers = asyncio.gather(ask(post), ask(get))
    await eventually(lambda: len(backend.calls) == 2)
    no_headers, no_body, waiter = await asyncio.gather(ask(post[:30]), ask(post[:-1]), ask(get))
    assert (no_headers.status, no_headers.body) == (408, b"request header timeout")
    assert (no_body.status, no_body.body) == (408, b"request timeout")
    # Which is why the printed value includes `wait`.
    assert (waiter.status, waiter.body) == (504, b"request timeout")
    gate.set()
    assert [filler.status for filler in await fillers] == [200, 200]


@pytest.mark.slow
async def test_the_connection_limit_spares_open_connections_and_the_admin_interface(stack):
    config = without_ragweir(stack.envoy_config(policy()))
    limit = overload_setting(config, "resource_monitors", "max_connections")
    shrink(limit, "max_active_downstream_connections", 8)
    gateway = await start(stack, config, own_process=True)

    async def is_served(connection):
        with contextlib.suppress(OSError, EOFError):
            return (await connection.ask(request("/v1/ask", {}))).is_ok
        return False

    connections = await connect([gateway.listen], 12)
    served = [await is_served(connection) for connection in connections]
    assert served[0]
    assert served.count(True) <= 8
    assert await gateway.statistic("downstream_global_cx_overflow") == served.count(False)


async def pressure(gateway):
    return await gateway.statistic(f"{HEAP}.pressure")


async def until_read_or_refused(gateway, read, refused):
    """The first uploads of a batch may fill the heap, and then Envoy leaves the others unread."""

    async def is_settled():
        return (
            await gateway.statistic("downstream_cx_rx_bytes_total") >= read
            or await gateway.statistic("downstream_rq_overload_close") >= refused
        )

    await eventually(is_settled)


async def stall_until(gateway, percent):
    """Uploads from many tenants, so that none is past its own share. Returns their connections."""
    stalled = []
    while (lacking := percent - await pressure(gateway)) > 0:
        assert len(stalled) * UPLOAD < 2 * CAP, "the heap monitor does not see the bodies"
        seen = await gateway.statistic("downstream_cx_rx_bytes_total")
        refused = await gateway.statistic("downstream_rq_overload_close")
        # Envoy needs a little more than the bodies, so this comes up from below.
        for connection in await connect([gateway.listen], lacking * CAP // 125 // UPLOAD):
            upload = request("/v1/ask", {"question": "w" * UPLOAD}, f"tenant-{len(stalled)}")[:-1]
            connection.send(upload)
            stalled.append(connection)
            seen += len(upload)
        await until_read_or_refused(gateway, seen, refused + 1)
        # The monitor must have had time to look again.
        await asyncio.sleep(2 * REFRESH)
    return stalled


def with_small_heap(stack):
    config = stack.envoy_config(policy())
    shrink(overload_setting(config, "resource_monitors", HEAP), "max_heap_size_bytes", CAP)
    shrink(config["overload_manager"], "refresh_interval", f"{REFRESH}s")
    return config


@pytest.mark.slow
async def test_under_memory_pressure_unread_answers_end_and_hits_go_on(stack, backend):
    config = with_small_heap(stack)
    manager(config)["drain_timeout"] = "0.1s"
    gateway = await start(stack, config, own_process=True)
    assert await gateway.outcomes(2) == ["miss", "hit"]
    backend.script(Answer(bytes(32 << 20)))
    [deaf] = await connect([gateway.listen], 1)
    deaf.send(request("/elsewhere", {}))
    await gateway.until_statistic("gateway.downstream_cx_tx_bytes_buffered", 16 << 20)

    stalled = await stall_until(gateway, 75)

    async def is_dropped():
        return await gateway.statistic("gateway.downstream_cx_tx_bytes_buffered") < 1 << 20

    await eventually(is_dropped)
    [fresh] = await connect([gateway.listen], 1)
    assert (await fresh.ask(request("/v1/ask", {"question": "What is a weir?"}))).is_fresh_hit
    assert await gateway.statistic("downstream_rq_overload_close") == 0
    assert await gateway.statistic("gateway.downstream_rq_active") == len(stalled)


@pytest.mark.slow
async def test_as_memory_fills_large_streams_are_reset_before_everyone_is_refused(stack):
    config = without_ragweir(with_small_heap(stack))
    # The stalled uploads must outlast the test.
    for timer in overload_setting(config, "actions", "reduce_timeouts")["timer_scale_factors"]:
        timer["min_timeout"] = "300s"
    gateway = await start(stack, config, own_process=True)

    async def endless_upload():
        yield bytes(4 << 20)
        await asyncio.Event().wait()

    large = asyncio.create_task(gateway.ask(endless_upload(), http2=True))
    await gateway.until_statistic("downstream_cx_rx_bytes_total", 4 << 20)
    stalled = await stall_until(gateway, 86)
    await gateway.until_statistic("reset_high_memory_stream.count", 1)
    large.cancel()
    assert (await gateway.ask()).status == 200

    stalled += await stall_until(gateway, 95)
    await gateway.until_statistic("stop_accepting_requests.active", 1)
    [fresh] = await connect([gateway.listen], 1)
    refused = await fresh.ask(request("/v1/ask", {}))
    assert (refused.status, refused.body) == (503, b"envoy overloaded")

    for connection in stalled:
        connection.hang_up()

    async def is_relieved():
        return await pressure(gateway) < 70

    await eventually(is_relieved, seconds=30)
    assert (await gateway.ask()).status == 200
