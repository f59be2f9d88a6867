"""Starts the parts for a measured run: one Redis, backend and stocker, and a new gateway for each load."""

import json
import subprocess
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from rig.gateway import ANY_PORTS, Up
from rig.processes import Launcher, status_mib
from rig.relay import Relay
from rig.servers import Servers

from neighbours.policy import Policy, policy
from neighbours.site import Site, Tenants
from neighbours.trial import Load

ROOMY = {"maxmemory": "4gb", "maxmemory-policy": "volatile-lru"}


class Lab:
    def __init__(self, launcher: Launcher, tenants: Tenants, backend: str, dist: Path) -> None:
        self._launcher, self._tenants, self._backend, self._dist = launcher, tenants, backend, dist
        self._redis = Servers(launcher).start()
        self._redis.wait()
        # It is not under test, so nothing should put it in an outage.
        self._stocker = self._up(launcher, policy(bridge={"timeout": "10s"}), self._redis.url)

    def _up(self, launcher: Launcher, policy: Policy, redis: str, *flags: str) -> Up:
        file = launcher.write("policy.json", json.dumps(policy))
        backend = "" if flags else self._backend
        return Up(
            launcher,
            file,
            backend,
            *(flag.format(self._backend) for flag in flags),
            *ANY_PORTS,
            "--workers=1",
            "--redis",
            redis,
            dist=self._dist,
        )

    @asynccontextmanager
    async def site(self, load: Load) -> AsyncIterator[Site]:
        self._redis.ask("FLUSHALL")
        for name, value in (ROOMY | dict(load.redis)).items():
            self._redis.ask("CONFIG", "SET", name, value)
        with Launcher(self._launcher.directory) as launcher:
            relay = launcher.enter_context(Relay(self._redis.port)) if load.round_trip else None
            redis = f"redis://{relay.address}" if relay else self._redis.url
            gateway = self._up(launcher, policy(**load.policy), redis, *load.flags)
            await gateway.ready()
            await self._stocker.ready()
            yield Site(gateway, self._stocker, self._tenants, self._redis, relay, launcher)


def envoy_memory_mib(site: Site) -> tuple[float, float]:
    """Resident now, and at its peak."""
    envoy = subprocess.check_output(["pgrep", "-P", str(site.gateway.process.popen.pid), "envoy"])
    return status_mib(int(envoy), "VmRSS"), status_mib(int(envoy), "VmHWM")
