"""Envoy with ragweir, and without. Each runs what `ragweir envoy` prints, less or more one filter."""

import re
import secrets
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import yaml
from rig.envoy import Envoy, envoy_config, listen_anywhere
from rig.gateway import Bridge
from rig.keys import store_keys
from rig.processes import Process
from rig.servers import Servers
from rig.waiting import fetch

from ragweir_bench.lab import Lab, Subject
from ragweir_bench.traffic import ANSWER

POLICY = Path(__file__).with_name("policy.yaml")
ISSUED_KEYS = 100_000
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
    def __init__(self, lab: Lab, backend: str, bridge: str, *flags: str, **policy: object) -> None:
        file = lab.launcher.write("policy.yaml", yaml.safe_dump(yaml.safe_load(POLICY.read_text()) | policy))
        self.whole = envoy_config(file, f"--backend={backend}", f"--bridge={bridge}", *flags, dist=lab.dist)
        self.lab, self.listen = lab, listen_anywhere(self.whole)

        self.resources = self.whole["static_resources"]
        self.listener = named("gateway", self.resources["listeners"])
        manager = self.listener["filter_chains"][0]["filters"][0]["typed_config"]
        self.filters = manager["http_filters"]
        self.route = named("backend", manager["route_config"]["virtual_hosts"][0]["routes"])

    def start(self, parts: dict[str, Process], *counted: Callable[[], Counter[str]]) -> Subject:
        envoy = Envoy(self.lab.launcher, self.whole)

        def counters() -> Counter[str]:
            own = scrape(f"http://{envoy.admin}/stats?usedonly", ENVOY_COUNTERS)
            return sum((count() for count in counted), own)

        return Subject(
            self.listen, {"gateway": envoy.process, **parts}, [envoy.wait], counters, "wrk:worker_0"
        )


def named(name: str, items: list[dict[str, Any]]) -> dict[str, Any]:
    (item,) = (item for item in items if item["name"] == name)
    return item


def scrape(url: str, patterns: list[tuple[re.Pattern[str], str]]) -> Counter[str]:
    page = fetch(url)
    return Counter({form.format(name): int(n) for line, form in patterns for name, n in line.findall(page)})


def ragweir(
    lab: Lab, redis_memory: str = "2gb", sealed: bool = False, logged: bool = False, **policy: object
) -> Subject:
    backend = lab.start_backend(lab)
    redis = Servers(lab.launcher).start(f"maxmemory {redis_memory}")
    redis.wait()
    if policy.get("tenant") == "api_key":
        store_keys(redis.client, ISSUED_KEYS)
    log = [f"--request-log={lab.launcher.write('requests.log', '')}"] if logged else []
    key = {"RAGWEIR_ENCRYPTION_KEY": secrets.token_hex(32)} if sealed else {}
    bridge = Bridge(lab.launcher, redis.url, env=key, dist=lab.dist)
    subject = Config(lab, backend.address, bridge.listen, *log, **policy).start(
        {"bridge": bridge.process, "redis": redis.process, "backend": backend.process},
        backend.counters,
        lambda: scrape(f"http://{bridge.admin}/metrics", BRIDGE_COUNTERS),
    )
    subject.waits.append(bridge.wait)
    return subject


def baseline(lab: Lab, replacement: Callable[[Config, dict[str, Any]], list[dict[str, Any]]]) -> Subject:
    """`replacement` is given ragweir's filter, and returns the filters that take its place."""
    backend = lab.start_backend(lab)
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


def reply_only(lab: Lab, answer: str = ANSWER) -> Subject:
    """With no `answer`, that filter copies the bodies and passes them on."""

    def other_module(config: Config, wasm: dict[str, Any]) -> list[dict[str, Any]]:
        plugin = wasm["typed_config"]["config"]
        plugin["vm_config"]["code"]["local"]["filename"] = str(lab.reply_only)
        plugin["configuration"]["value"] = answer
        return [wasm]

    if not lab.reply_only.is_file():
        raise FileNotFoundError(f"{lab.reply_only} is missing: run `make bench`")
    return baseline(lab, other_module)
