"""Backends by URL: their hosts, paths and certificates, a backend for each route, and several for one."""

import asyncio
import contextlib
import random
import ssl
import subprocess

import httpx
import pytest
from harness import Answer, Backend, eventually, free_port, policy
from harness.certificates import Certificate
from harness.tenant import route
from rig.bare import connect, request


@pytest.fixture
async def serve():
    async with contextlib.AsyncExitStack() as servers:
        yield lambda **options: servers.enter_async_context(Backend(**options))


async def test_only_a_trusted_certificate_for_the_right_name_is_sent_a_request(stack, serve):
    authority, stranger = (Certificate(stack.directory, name) for name in ["authority", "stranger"])
    cases = {
        "by-name": ("localhost", Certificate(stack.directory, "localhost", authority), None),
        "by-address": ("127.0.0.1", Certificate(stack.directory, "127.0.0.1", authority), None),
        "untrusted": ("localhost", Certificate(stack.directory, "localhost", stranger), "issuer"),
        "expired": (
            "localhost",
            Certificate(stack.directory, "localhost", authority, expired=True),
            "expired",
        ),
        "other-name": ("localhost", Certificate(stack.directory, "other.test", authority), "SAN"),
        "other-address": ("127.0.0.1", Certificate(stack.directory, "127.0.0.2", authority), "SAN"),
    }
    servers, flags, asked_for = {}, [], []
    for name, (host, certificate, _) in cases.items():
        tls = certificate.for_server()
        tls.minimum_version = ssl.TLSVersion.TLSv1_3
        tls.sni_callback = lambda _, host, __, name=name: asked_for.append((name, host))
        servers[name] = await serve(tls=tls)
        flags.append(f"--backend={name}=https://{host}:{servers[name].port}")
    routes = [route(name) for name in cases]
    gateway = await stack.up(policy(routes=routes), *flags, env={"SSL_CERT_FILE": str(authority.file)})

    for name, (host, _, fault) in cases.items():
        reply, server = await gateway.ask(path=f"/{name}"), servers[name]
        if fault:
            assert (reply.status, server.calls) == (503, [])

            def line(start=f"cannot reach backend_{name} at {host}:{server.port}"):
                return next((line for line in gateway.process.log.splitlines() if start in line), None)

            logged = await eventually(line)
            assert "CERTIFICATE_VERIFY_FAILED" in logged
            is_old = "/1.36." in subprocess.check_output(["envoy", "--version"], text=True)
            assert fault in logged or is_old, "only Envoy 1.36 does not say what is wrong"
        else:
            assert (reply.status, server.calls[0].headers["host"]) == (200, f"{host}:{server.port}")
    assert {("by-name", "localhost"), ("by-address", None)} <= set(asked_for)


async def test_a_request_goes_to_the_backend_of_the_route_that_limits_it(stack, backend, serve):
    own, listing = await serve(), await serve()
    refreshed = {"ttl": "1s", "stale_while_revalidate": "1m", "refresh_cluster": "ragweir_refresh"}
    routes = [
        route("own", cache=refreshed) | {"match": {"path": "/kb/{kb}/ask"}},
        {"name": "listing", "match": {"prefix": "/models", "methods": "GET"}},
        route("usual"),
    ]
    flags = [f"--backend=own=http://localhost:{own.port}/base/", f"--backend=listing={listing.address}"]
    gateway = await stack.up(policy(routes=routes), *flags)

    async def taker(path, **options):
        before = {server: len(server.calls) for server in [backend, own, listing]}
        reply = await gateway.ask(path=path, **options)
        return next((server for server in before if len(server.calls) > before[server]), reply.status)

    assert await taker("/kb/a/ask?x=%2F") is own
    assert (own.calls[0].path, own.calls[0].headers["host"]) == (
        "/base/kb/a/ask?x=%2F",
        f"localhost:{own.port}",
    )
    assert await taker("/kb/b/%61sk") is own
    assert await taker("/models/org%2Fname", method="GET") is listing
    assert listing.calls[0].headers["host"] == gateway.host
    assert await taker("/models") is backend
    for path in ["/usual", "/elsewhere"]:
        assert await taker(path, headers=[("ragweir-route", "own"), ("ragweir-route", "own")]) is backend
    for path in ["/kb/c/ask;x", "/kb/..%2F..%2Fadmin/ask", "/models/..%2Fadmin", "/..%2Fadmin"]:
        assert await taker(path, method="GET") == 400

    async def is_refreshed():
        reply = await gateway.ask(path="/kb/a/ask?x=%2F")
        assert reply.outcome in ("hit", "stale")
        return reply.json["answer"] != "answer 1"

    await eventually(is_refreshed)
    assert own.calls[-1].path == own.calls[0].path
    assert not any(
        "ragweir-route" in call.headers for server in [backend, own, listing] for call in server.calls
    )


async def test_repeated_flags_share_the_load_with_each_ones_own_host_and_path(stack, backend, serve):
    authority = Certificate(stack.directory, "authority")
    tls, port = Certificate(stack.directory, "localhost", authority).for_server(), free_port()
    limits_only = policy(cache=None, limits={"rpm": {"requests": "100000/min"}})

    async def takers(*servers, count=30, **options):
        before = [len(server.calls) for server in servers]
        replies = await asyncio.gather(*(gateway.ask(**options) for _ in range(count)))
        assert {reply.status for reply in replies} == {200}
        return [len(server.calls) - calls for server, calls in zip(servers, before, strict=True)]

    async with Backend(tls=tls, port=port) as secure:
        flag, env = f"--backend=https://localhost:{port}/base", {"SSL_CERT_FILE": str(authority.file)}
        gateway = await stack.up(limits_only, flag, env=env)
        # The one without TLS answers sooner, and so gets more.
        assert min(await takers(backend, secure, count=60)) >= 3
        seen = [{(call.headers["host"], call.path) for call in server.calls} for server in [backend, secure]]
        assert seen == [{(gateway.host, "/v1/ask")}, {(f"localhost:{port}", "/base/v1/ask")}]
        assert min(await takers(backend, secure, count=60, path="/no-route-takes-this")) >= 3

        # An unknown API may have acted on each of these, whatever the client asks for.
        eager = {"x-envoy-retry-on": "5xx,reset", "x-envoy-max-retries": "3"}
        for answer in [Answer(status=500), Answer(status=504), Answer(status=401), Answer(cut=True)]:
            backend.default = secure.default = answer
            calls = len(backend.calls) + len(secure.calls)
            with contextlib.suppress(httpx.RemoteProtocolError):
                await gateway.ask(headers=eager)
            assert len(backend.calls) + len(secure.calls) == calls + 1
        backend.default = secure.default = Answer()

    assert await takers(backend) == [30]
    back = await serve(tls=tls, port=port)

    async def is_asked():
        return (await takers(back, count=4))[0]

    await eventually(is_asked, seconds=20)


async def test_a_refusal_that_crosses_the_body_on_its_way_fails_no_request(stack, backend):
    backends = {"dead": {"url": f"http://localhost:{free_port()}"}, "live": {"url": backend.address}}
    gateway = await stack.up(
        policy(backends=backends, route={"backends": "dead", "fallback": "live"}), backend=""
    )
    head, blank, body = request("/no-route-takes-this", {"question": "w"}).partition(b"\r\n\r\n")

    async def status(pause):
        [connection] = await connect([gateway.listen], 1)
        with contextlib.closing(connection.writer):
            connection.send(head + blank)
            await asyncio.sleep(pause)
            return (await connection.ask(body)).status

    # All at once, before the dead backend rests.
    chance = random.Random(1)
    assert set(await asyncio.gather(*(status(chance.random() * 0.2) for _ in range(600)))) == {200}
