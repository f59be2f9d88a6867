"""Starts the real parts for one test, and stops them after it."""

import asyncio
import contextlib
import os
from pathlib import Path

import yaml
from rig import DIST, envoy
from rig.gateway import ANY_PORTS, Bridge, Up
from rig.processes import CRASH, Launcher
from rig.servers import Servers

from harness.client import Client
from harness.process import Process

HANDOVER = Path(__file__).with_name("handover")
YAML_DUMPER = getattr(yaml, "CSafeDumper", yaml.SafeDumper)


class Gateway(Client):
    """`process` is `ragweir up`, or a bare Envoy."""

    def __init__(self, process, listen, admin, envoy_admin):
        super().__init__(listen, admin, envoy_admin)
        self.process = process


class Stack:
    """Wherever a policy is taken, it is a dict or YAML text.

    A gateway borrows a warm Envoy. `own_process=True` starts one for it alone, which a test needs if it is
    about how Envoy starts, reloads or stops, changes Envoy through its admin, uses relative paths, or has
    a `--backend-key`.
    """

    warm_envoys = None
    """Set by conftest.py. Without it, every gateway has its own process."""

    def __init__(self, directory, backend):
        self.directory, self.backend = directory, backend
        self.launcher = Launcher(directory, kind=Process)
        self.run = self.launcher.run
        self._bare_loans, self._loans = [], {}
        self._cleanup = contextlib.AsyncExitStack()
        # Borrowed Envoys are given back first, while their bridges still run.
        self._cleanup.enter_context(self.launcher)

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        await self._cleanup.aclose()
        processes = self.launcher.started + self._bare_loans
        for process in processes:
            print(f"--- {' '.join(process.command)}\n{process.log[-6000:]}")
        crashed = [process.command[0] for process in processes if CRASH.search(process.log)]
        assert not crashed, "a log shows a crash"

    def write(self, content):
        """Writes a policy or an Envoy config, and returns its path. A path stands for itself."""
        if isinstance(content, Path):
            return content
        text = (
            content if isinstance(content, str) else yaml.dump(content, Dumper=YAML_DUMPER, sort_keys=False)
        )
        return self.launcher.write("written.yaml", text)

    async def redis(self, *settings):
        """It never evicts, unless `settings`, which are lines of its config, say so."""
        server = Servers(self.launcher).start("maxmemory 0", "maxmemory-policy noeviction", *settings)
        await server.ready()
        return server

    async def up(
        self,
        policy,
        *flags,
        redis=None,
        workers=1,
        backend=None,
        env=None,
        own_process=False,
        keeps_books=False,
    ):
        """`ragweir up`, on a private Redis unless given one. `keeps_books` gives it its data folder.

        An empty `backend` leaves them to the policy.
        """
        env, handover = dict(env or {}), self.launcher.new_file("arguments")
        borrows = self.warm_envoys and not own_process
        if borrows:
            env |= {"PATH": f"{HANDOVER}:{env.get('PATH', os.environ['PATH'])}", "HANDOVER": str(handover)}
        store = ("--redis", redis.url) if redis else ()
        flags = (*ANY_PORTS, "--workers", workers, *store, *flags)
        up = Up(
            self.launcher,
            self.write(policy),
            self.backend.address if backend is None else backend,
            *flags,
            env=env,
            keeps_books=keeps_books,
        )
        process = up.process
        if borrows:
            await process.until(handover.exists)
            options = handover.read_text().splitlines()
            config = unwatched(Path(take_option(options, "--config-path")))
            process.loan = await self._borrow(config, options)
            await self._forward(config["admin"]["address"]["pipe"]["path"], process.loan.envoy.admin)
        await up.ready()
        return self._gateway(
            process, up.listen, up.admin, process.loan.envoy.admin if borrows else up.envoy_admin
        )

    async def down(self, gateway):
        """Stops a gateway from `up` before the stack ends, and frees its Envoy for another."""
        if gateway.process.loan:
            await self._loans[gateway.process.loan].aclose()
        gateway.process.stop()

    async def bridge(self, redis, *flags, env=None, dist=DIST):
        bridge = Bridge(self.launcher, redis.url, *flags, env=env, dist=dist)
        await bridge.ready()
        return bridge

    def envoy_config(self, policy, *flags, dist=DIST):
        """What `ragweir envoy` prints, parsed so that a test can edit it."""
        return envoy.envoy_config(self.write(policy), *flags, dist=dist)

    async def envoy(self, config, bridge, *, workers=1, env=None, own_process=False):
        """A bare Envoy on `config`, readdressed to free ports, the mock backend and `bridge`."""
        listen, options = envoy.listen_anywhere(config), envoy.options(workers)
        envoy.drop_admin_listener(config)
        for cluster in config["static_resources"]["clusters"]:
            endpoint = cluster["load_assignment"]["endpoints"][0]["lb_endpoints"][0]["endpoint"]
            if "socket_address" in endpoint["address"]:
                is_backend = cluster["name"] == "backend"
                envoy.readdress(endpoint, self.backend.address if is_backend else bridge.listen)
        if self.warm_envoys and not own_process and not env:
            process = await self._borrow(config, options)
            self._bare_loans.append(process)
            return self._gateway(process, listen, bridge.admin, process.envoy.admin)
        own = envoy.Envoy(self.launcher, config, *options, env=env)
        await own.ready()
        return self._gateway(own.process, listen, bridge.admin, own.admin)

    async def apart(self, policy, *flags, **options):
        """A gateway, its bridge and its Redis, as processes that can each be killed or frozen."""
        redis = await self.redis()
        bridge = await self.bridge(redis)
        return await self.envoy(self.envoy_config(policy, *flags), bridge, **options), bridge, redis

    async def _forward(self, socket, address):
        """Puts a warm Envoy's admin interface where `ragweir up` expects its own Envoy's."""

        async def pump(reader, writer):
            with contextlib.closing(writer), contextlib.suppress(ConnectionError):
                while data := await reader.read(1 << 16):
                    writer.write(data)

        async def serve(reader, writer):
            with contextlib.suppress(ConnectionError, asyncio.CancelledError):
                far_reader, far_writer = await asyncio.open_connection(*address.rsplit(":", 1))
                await asyncio.gather(pump(reader, far_writer), pump(far_reader, writer))

        self._cleanup.callback((await asyncio.start_unix_server(serve, socket)).close)

    async def _borrow(self, config, options):
        envoy.drop_admin_listener(config)
        until_returned = await self._cleanup.enter_async_context(contextlib.AsyncExitStack())
        loan = await until_returned.enter_async_context(self.warm_envoys.serving(config, options))
        self._loans[loan] = until_returned
        return loan

    def _gateway(self, *parts):
        gateway = Gateway(*parts)
        self._cleanup.push_async_callback(gateway.aclose)
        return gateway


def unwatched(config_file):
    """The config of `ragweir up`, with each file that it has Envoy watch written in its place."""

    def resources(source):
        listed = envoy.parse(Path(source["path_config_source"]["path"]).read_text())["resources"]
        return [{name: value for name, value in one.items() if name != "@type"} for one in listed]

    def resource(holder):
        (only,) = resources(holder["config_source"])
        return only

    config = envoy.parse(config_file.read_text())
    del config["node"]
    config["static_resources"]["clusters"] += resources(config.pop("dynamic_resources")["cds_config"])
    for listener in config["static_resources"]["listeners"]:
        manager = listener["filter_chains"][0]["filters"][0]["typed_config"]
        if "rds" in manager:
            manager["route_config"] = resource(manager.pop("rds"))
        manager["http_filters"] = [
            resource(entry["config_discovery"]) if "config_discovery" in entry else entry
            for entry in manager["http_filters"]
        ]
    return config


def take_option(options, name):
    """Removes an option and its value, and returns the value."""
    index = options.index(name)
    del options[index]
    return options.pop(index)
