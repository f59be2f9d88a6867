"""Envoy with ragweir, and without. Each runs what `ragweir envoy` prints, less or more one filter."""

import json
import re
import subprocess
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import yaml
from fleet.processes import Process, free_port
from fleet.servers import Servers

from ragweir_bench.lab import Lab, Subject, fetch
from ragweir_bench.nginx import start_backend
from ragweir_bench.traffic import ANSWER

POLICY = Path(__file__).with_name("policy.yaml")
BUFFER = "type.googleapis.com/envoy.extensions.filters.http.buffer.v3.Buffer"
ENVOY_COUNTERS = [
    (re.compile(r"^wasmcustom\.ragweir\.route\.chat\.(\S+): (\d+)$", re.MULTILINE), "{}"),
    (re.compile(r"^http\.gateway\.downstream_rq_(\dxx): (\d+)$", re.MULTILINE), "status.{}"),
]
BRIDGE_COUNTERS = [
    (re.compile(r"^ragweir_bridge_(batches|operations)_total (\d+)$", re.MULTILINE), "bridge.{}"),
    (re.compile(r'^ragweir_bridge_stores_total\{result="(\S+)"\} (\d+)$', re.MULTILINE), "redis.{}"),
]


class Config:
    def __init__(self, lab: Lab, backend: str, bridge: str, **policy: object) -> None:
        self.lab, self.port = lab, free_port()
        self.listen, self.admin = f"127.0.0.1:{self.port}", f"127.0.0.1:{free_port()}"
        text = yaml.safe_dump(yaml.safe_load(POLICY.read_text()) | policy)
        flags = [f"--policy={lab.write(f'policy-{self.port}.yaml', text)}", f"--wasm={lab.dist}/ragweir.wasm"]
        flags += [f"--backend={backend}", f"--bridge={bridge}"]
        flags += [f"--listen={self.listen}", f"--envoy-admin={self.admin}"]
        printed = subprocess.check_output([lab.dist / "ragweir", "envoy", *flags], timeout=60)
        self.whole = yaml.safe_load(printed)

        self.resources = self.whole["static_resources"]
        self.listener = named("gateway", self.resources["listeners"])
        manager = self.listener["filter_chains"][0]["filters"][0]["typed_config"]
        self.filters = manager["http_filters"]
        self.route = named("backend", manager["route_config"]["virtual_hosts"][0]["routes"])

    def start(self, parts: dict[str, Process], *counted: Callable[[], Counter[str]]) -> Subject:
        file = self.lab.write(f"envoy-{self.port}.json", json.dumps(self.whole))
        flags = ["--config-path", file, "--concurrency", 1, "--disable-hot-restart", "--log-level", "warn"]
        envoy = self.lab.processes.run(f"envoy-{self.port}", "envoy", *flags)

        def counters() -> Counter[str]:
            own = scrape(f"http://{self.admin}/stats?usedonly", ENVOY_COUNTERS)
            return sum((count() for count in counted), own)

        ready = [f"http://{self.admin}/ready"]
        return Subject(self.listen, {"gateway": envoy, **parts}, ready, counters, "wrk:worker_0")


def named(name: str, items: list[dict[str, Any]]) -> dict[str, Any]:
    (item,) = (item for item in items if item["name"] == name)
    return item


def scrape(url: str, patterns: list[tuple[re.Pattern[str], str]]) -> Counter[str]:
    page = fetch(url)
    return Counter({form.format(name): int(n) for line, form in patterns for name, n in line.findall(page)})


def ragweir(lab: Lab, redis_memory: str = "2gb", **policy: object) -> Subject:
    backend = start_backend(lab)
    redis = Servers(lab.processes).start(f"maxmemory {redis_memory}")
    redis.wait()
    port = free_port()
    listen, admin = f"127.0.0.1:{port}", f"127.0.0.1:{free_port()}"
    flags = ["--listen", listen, "--admin", admin, "--redis", redis.url]
    bridge = lab.processes.run(f"bridge-{port}", lab.dist / "ragweir-bridge", *flags)
    subject = Config(lab, backend.address, listen, **policy).start(
        {"bridge": bridge, "redis": redis.process, "backend": backend.process},
        backend.counters,
        lambda: scrape(f"http://{admin}/metrics", BRIDGE_COUNTERS),
    )
    subject.ready_urls.append(f"http://{admin}/readyz")
    return subject


def baseline(lab: Lab, replacement: Callable[[Config, dict[str, Any]], list[dict[str, Any]]]) -> Subject:
    """`replacement` is given ragweir's filter, and returns the filters that take its place."""
    backend = start_backend(lab)
    config = Config(lab, backend.address, bridge=backend.address)
    clusters = config.resources["clusters"]
    clusters.remove(named("ragweir_bridge", clusters))
    place = config.filters.index(named("ragweir", config.filters))
    config.filters[place : place + 1] = replacement(config, config.filters[place])
    return config.start({"backend": backend.process}, backend.counters)


def plain_proxy(lab: Lab) -> Subject:
    return baseline(lab, lambda config, wasm: [])


def direct_response(lab: Lab) -> Subject:
    def buffer(config: Config, wasm: dict[str, Any]) -> list[dict[str, Any]]:
        """Without it Envoy would answer before the body has come, and close the connection."""
        del config.route["route"]
        config.route["direct_response"] = {"status": 200, "body": {"inline_string": ANSWER}}
        limit = config.listener["per_connection_buffer_limit_bytes"]
        return [{"name": "buffer", "typed_config": {"@type": BUFFER, "max_request_bytes": limit}}]

    return baseline(lab, buffer)


def reply_only(lab: Lab) -> Subject:
    def other_module(config: Config, wasm: dict[str, Any]) -> list[dict[str, Any]]:
        plugin = wasm["typed_config"]["config"]
        plugin["vm_config"]["code"]["local"]["filename"] = str(lab.reply_only)
        plugin["configuration"]["value"] = ANSWER
        return [wasm]

    if not lab.reply_only.is_file():
        raise FileNotFoundError(f"{lab.reply_only} is missing: run `make bench-tools`")
    return baseline(lab, other_module)
