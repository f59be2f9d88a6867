"""Starts an Envoy and the bridge beside it."""

import re
import subprocess
import urllib.request
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from services import ROOT

from fleet.processes import Process, Processes, free_port, until
from fleet.relay import Relay

DIST = ROOT / "dist"
CRASH = re.compile(
    r"Function: \S+ failed|panicked at|Wasm VM failed|RuntimeError: |Caught \w+.*suspect fault"
)


@dataclass(frozen=True)
class Gateway:
    envoy: Process
    bridge: Process
    relay: Relay
    """Between the two."""
    listen: str
    admin: str
    envoy_admin: str

    def await_envoy(self) -> None:
        until("Envoy is ready", lambda: answers(f"http://{self.envoy_admin}/ready"))

    def await_bridge(self) -> None:
        until("the bridge is ready", lambda: answers(f"http://{self.admin}/readyz"))


def answers(url: str) -> bool:
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=5):
        return True


def start_gateways(processes: Processes, count: int, policy: Path, redis: str, backend: str) -> list[Gateway]:
    gateways = [start(processes, policy, redis, backend) for _ in range(count)]
    for gateway in gateways:
        gateway.await_bridge()
        gateway.await_envoy()
    return gateways


def start(processes: Processes, policy: Path, redis: str, backend: str) -> Gateway:
    port = free_port()
    listen, admin, envoy_admin = (f"127.0.0.1:{free_port()}" for _ in range(3))
    flags = ["--listen", f"127.0.0.1:{port}", "--admin", admin, "--redis", redis]
    bridge = processes.run(f"bridge-{port}", DIST / "ragweir-bridge", *flags)
    relay = Relay(port)
    processes.callback(relay.close)

    config = processes.directory / f"envoy-{port}.yaml"
    flags = ["--policy", str(policy), "--wasm", str(DIST / "ragweir.wasm"), "--backend", backend]
    flags += ["--bridge", f"127.0.0.1:{relay.port}", "--listen", listen, "--envoy-admin", envoy_admin]
    config.write_bytes(subprocess.check_output([DIST / "ragweir", "envoy", *flags]))
    flags = ["--config-path", str(config), "--concurrency", "1", "--disable-hot-restart"]
    envoy = processes.run(f"envoy-{port}", "envoy", *flags, "--log-level", "warn")
    return Gateway(envoy, bridge, relay, listen, admin, envoy_admin)


def crashes(parts: Iterable[Process]) -> list[str]:
    """Each line of a log that tells of a crash, and each part that has ended."""
    found = []
    for part in parts:
        found += [f"{part.log_file.name}: {line}" for line in part.log.splitlines() if CRASH.search(line)]
        if part.popen.poll() is not None:
            found.append(f"{part.log_file.name}: ended with status {part.popen.returncode}")
    return found
