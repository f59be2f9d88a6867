"""A gateway as its clients and operators see it."""

import asyncio
import json
import re
from dataclasses import dataclass
from decimal import Decimal
from http.cookiejar import CookieJar, DefaultCookiePolicy

import httpx
from rig.waiting import eventually


@dataclass
class Reply:
    status: int
    headers: httpx.Headers
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def cache_status(self):
        """The parameters of ragweir's Cache-Status; one without a value is the empty string."""
        name, *parameters = self.headers.get("cache-status", "").split(",")[-1].strip().split("; ")
        return dict(parameter.partition("=")[::2] for parameter in parameters) if name == "ragweir" else {}

    @property
    def outcome(self):
        """hit, stale, miss, collapsed, stale-if-error, bypass or fallback; None without a Cache-Status."""
        status = self.cache_status
        if "hit" in status:
            return "stale" if int(status["ttl"]) < 0 else "hit"
        if "collapsed" in status:
            return "collapsed"
        forwarded = status.get("fwd", status.get("detail"))
        return {"uri-miss": "miss", "stale": "stale-if-error"}.get(forwarded, forwarded)


def http_client(**options):
    no_cookies = CookieJar(DefaultCookiePolicy(allowed_domains=[]))
    limits = httpx.Limits(max_connections=None)
    return httpx.AsyncClient(
        cookies=no_cookies, limits=limits, timeout=30, trust_env=False, verify=False, **options
    )


class Client:
    # Gateways on different ports are one site, and the host is part of the key.
    host = "rag.test"
    path = "/v1/ask"

    def __init__(self, listen, admin, envoy_admin):
        self.listen, self.admin, self.envoy_admin = listen, admin, envoy_admin
        self.http = http_client()
        self.http2 = http_client(http1=False, http2=True)

    async def aclose(self):
        await self.http.aclose()
        await self.http2.aclose()

    async def ask(
        self, body="What is a weir?", *, tenant="acme", headers=(), path=None, method="POST", http2=False
    ):
        """`body` is a question, JSON content, bytes, an async iterator of bytes (sent chunked) or None."""
        if isinstance(body, str):
            body = {"question": body}
        if isinstance(body, dict | list):
            body = json.dumps(body).encode()
        sent = httpx.Headers({"host": self.host})
        if body is not None:
            sent["content-type"] = "application/json"
        if tenant is not None:
            sent["x-tenant-id"] = tenant
        sent.update(httpx.Headers(headers or None))
        response = await (self.http2 if http2 else self.http).request(
            method,
            f"http://{self.listen}",
            content=body,
            headers=sent.raw,
            # The path as written: httpx would resolve its dots.
            extensions={"target": (path or self.path).encode()},
        )
        return Reply(response.status_code, response.headers, response.content)

    async def get(self, path, **options):
        return await self.ask(None, method="GET", path=path, **options)

    async def outcomes(self, times, *arguments, **options):
        """Asks the same several times in turn."""
        return [(await self.ask(*arguments, **options)).outcome for _ in range(times)]

    async def statuses(self, times, *arguments, **options):
        return [(await self.ask(*arguments, **options)).status for _ in range(times)]

    async def connect(self):
        """A raw connection, for what no well-behaved client library would send."""
        return await asyncio.open_connection(*self.listen.rsplit(":", 1))

    async def purge(self, **purge):
        response = await self.http.post(f"http://{self.admin}/v1/purge", json=purge)
        assert response.status_code == 200, response.text

    async def api(self, path, content=None, method=None, **query):
        """A call of the admin API. Amounts stay exact."""
        method = method or ("GET" if content is None else "PUT")

        async def answered():
            url = f"http://{self.admin}/v1/{path}"
            response = await self.http.request(method, url, json=content, params=query)
            # A bridge that is connecting to Redis again says so, and a read can be repeated.
            return (response.status_code != 503 or method != "GET") and response

        response = await eventually(answered)
        assert response.status_code == 200, response.text
        return response.json(parse_float=Decimal)

    async def counters(self):
        """The filter's Envoy statistics, named without their `wasmcustom.ragweir.` prefix."""
        prefix = "wasmcustom.ragweir."
        response = await self.http.get(f"http://{self.envoy_admin}/stats", params={"filter": prefix})
        pairs = (line.removeprefix(prefix).split(": ") for line in response.text.splitlines())
        counters = {name: int(value) for name, value in pairs if value.isdecimal()}
        # A warm Envoy may have these from an earlier gateway.
        return {
            name: value for name, value in counters.items() if not name.startswith(("unbooked_", "vm_mib"))
        }

    async def statistic(self, name):
        """The sum of Envoy's statistics whose names end so, less those of its admin interface."""
        response = await self.http.get(f"http://{self.envoy_admin}/stats", params={"filter": f"{name}$"})
        lines = (line for line in response.text.splitlines() if not re.match(r"\w+\.(ragweir_)?admin", line))
        return sum(int(line.split()[-1]) for line in lines)

    async def until_statistic(self, name, least):
        async def reached():
            return await self.statistic(name) >= least

        await eventually(reached)

    async def bridge_metrics(self):
        """Each sample's value by its name and labels, as Prometheus spells them."""
        lines = (await self.http.get(f"http://{self.admin}/metrics")).text.splitlines()
        pairs = (line.rsplit(" ", 1) for line in lines if not line.startswith("#"))
        return {name: float(value) for name, value in pairs}
