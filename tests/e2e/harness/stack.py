"""Starts the real parts for one test, and stops them after it."""

import contextlib
import itertools
from dataclasses import dataclass

import httpx
import redis
import yaml

from harness.client import Client, http_client
from harness.process import CRASH, DIST, Process, free_port, ragweir

ANY_PORT = "127.0.0.1:0"


@dataclass
class Redis:
    process: Process
    port: int
    client: redis.Redis

    @property
    def url(self):
        return f"redis://127.0.0.1:{self.port}"

    async def ready(self):
        def answers():
            with contextlib.suppress(redis.ConnectionError):
                return self.client.ping()

        await self.process.until(answers)


@dataclass
class Bridge:
    process: Process
    listen: str
    admin: str

    async def ready(self):
        await until_ok(self.process, f"http://{self.admin}/readyz")


class Gateway(Client):
    """`process` is `ragweir up`, or a bare Envoy."""

    def __init__(self, process, listen, admin, envoy_admin):
        super().__init__(listen, admin, envoy_admin)
        self.process = process


async def until_ok(process, url):
    async with http_client() as http:

        async def answers():
            with contextlib.suppress(httpx.TransportError):
                return (await http.get(url)).is_success

        await process.until(answers)


class Stack:
    """Wherever a policy is taken, it is a dict or YAML text."""

    def __init__(self, directory, backend):
        self.directory, self.backend = directory, backend
        self._numbers = itertools.count(1)
        self._processes = []
        self._cleanup = contextlib.AsyncExitStack()

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        await self._cleanup.aclose()
        for process in self._processes:
            print(f"--- {' '.join(process.command)}\n{process.log[-6000:]}")
        crashed = [process.command[0] for process in self._processes if CRASH.search(process.log)]
        assert not crashed, "a log shows a crash"

    def write(self, content):
        """Writes a policy or an Envoy config, and returns its path."""
        path = self.directory / f"{next(self._numbers)}.yaml"
        path.write_text(content if isinstance(content, str) else yaml.safe_dump(content, sort_keys=False))
        return path

    def run(self, *command, env=None):
        process = Process(command, self.directory / f"{next(self._numbers)}.log", env, self.directory)
        self._processes.append(process)
        self._cleanup.callback(process.stop)
        return process

    async def redis(self, *options):
        port = free_port()
        process = self.run("redis-server", "--bind", "127.0.0.1", "--port", port, "--save", "", *options)
        client = self._cleanup.enter_context(redis.Redis("127.0.0.1", port, socket_timeout=5, retry=None))
        server = Redis(process, port, client)
        await server.ready()
        return server

    async def up(self, policy, *flags, redis=None, workers=1, backend=None, env=None):
        """`ragweir up`, on a private Redis unless given one."""
        process = self.run(
            *(DIST / "ragweir", "up", "--policy", self.write(policy), "--workers", workers),
            *("--backend", backend or self.backend.address),
            *("--listen", ANY_PORT, "--admin", ANY_PORT, "--envoy-admin", ANY_PORT),
            *(("--redis", redis.url) if redis else ()),
            *flags,
            env=env,
        )
        ready = await process.announced()
        return self._gateway(process, ready["listen"], ready["admin"], ready["envoy-admin"])

    async def bridge(self, redis, *flags, env=None):
        """A standalone bridge, which keeps its ports when it is started again."""
        listen, admin = f"127.0.0.1:{free_port()}", f"127.0.0.1:{free_port()}"
        addresses = ("--listen", listen, "--admin", admin, "--redis", redis.url)
        bridge = Bridge(self.run(DIST / "ragweir-bridge", *addresses, *flags, env=env), listen, admin)
        await bridge.ready()
        return bridge

    def envoy_config(self, policy, *flags):
        """What `ragweir envoy` prints, parsed so that a test can edit it."""
        printed = ragweir("envoy", "--policy", self.write(policy), "--wasm", DIST / "ragweir.wasm", *flags)
        assert printed.returncode == 0, printed.stderr
        return yaml.safe_load(printed.stdout)

    async def envoy(self, config, bridge, *, workers=1, env=None):
        """A bare Envoy on `config`, readdressed to free ports, the mock backend and `bridge`."""
        listen, admin = f"127.0.0.1:{free_port()}", f"127.0.0.1:{free_port()}"
        resources = config["static_resources"]
        readdress(config["admin"], admin)
        readdress(resources["listeners"][0], listen)
        for cluster in resources["clusters"]:
            endpoint = cluster["load_assignment"]["endpoints"][0]["lb_endpoints"][0]["endpoint"]
            if "socket_address" in endpoint["address"]:
                readdress(endpoint, self.backend.address if cluster["name"] == "backend" else bridge.listen)
        process = self.run(
            *(
                "envoy",
                "--config-path",
                self.write(config),
                "--concurrency",
                workers,
                "--disable-hot-restart",
            ),
            *("--log-level", "warn", "--component-log-level", "wasm:info"),
            env=env,
        )
        await until_ok(process, f"http://{admin}/ready")
        return self._gateway(process, listen, bridge.admin, admin)

    async def apart(self, policy, *flags, workers=1):
        """A gateway, its bridge and its Redis, as processes that can each be killed or frozen."""
        redis = await self.redis()
        bridge = await self.bridge(redis)
        return await self.envoy(self.envoy_config(policy, *flags), bridge, workers=workers), bridge, redis

    def _gateway(self, *parts):
        gateway = Gateway(*parts)
        self._cleanup.push_async_callback(gateway.aclose)
        return gateway


def readdress(holder, address):
    host, port = address.rsplit(":", 1)
    holder["address"] = {"socket_address": {"address": host, "port_value": int(port)}}
