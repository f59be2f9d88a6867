"""Envoys that each have a bridge of their own, behind a relay."""

from pathlib import Path

from rig.envoy import Envoy, envoy_config, listen_anywhere
from rig.gateway import Bridge
from rig.processes import Launcher
from rig.relay import Relay


class Gateway:
    def __init__(self, launcher: Launcher, policy: Path, redis: str, backend: str) -> None:
        self.bridge = Bridge(launcher, redis)
        self.relay = launcher.enter_context(Relay(int(self.bridge.listen.rpartition(":")[2])))
        config = envoy_config(policy, "--backend", backend, "--bridge", self.relay.address)
        self.listen, self.admin = listen_anywhere(config), self.bridge.admin
        self.envoy = Envoy(launcher, config)


def start_gateways(launcher: Launcher, count: int, policy: Path, redis: str, backend: str) -> list[Gateway]:
    gateways = [Gateway(launcher, policy, redis, backend) for _ in range(count)]
    for gateway in gateways:
        gateway.bridge.wait()
        gateway.envoy.wait()
    return gateways
