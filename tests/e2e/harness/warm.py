"""Envoys that outlive a test, since each start of one spends seconds compiling the module.

A warm Envoy serves one gateway at a time, so its names, statistics and log are that gateway's alone.
"""

import contextlib
import itertools
import json
import re
import time

import httpx
from rig import DIST
from rig.envoy import Envoy
from rig.processes import CRASH, Launcher
from rig.waiting import eventually

from harness.client import http_client
from harness.policy import policy
from harness.process import Process

TYPES = {
    "clusters": "type.googleapis.com/envoy.config.cluster.v3.Cluster",
    "listeners": "type.googleapis.com/envoy.config.listener.v3.Listener",
}
VMS = "wasm.envoy.wasm.runtime.v8.active"
MOST_IDLE = 8
# A filter that cannot reach its bridge lingers, and waiting for it would take longer than a new Envoy.
SECONDS_TO_EMPTY = 3

KEEPER = {
    "name": "envoy.bootstrap.wasm",
    "typed_config": {
        "@type": "type.googleapis.com/envoy.extensions.wasm.v3.WasmService",
        "singleton": True,
        "config": {
            "vm_config": {
                "vm_id": "keeper",
                "runtime": "envoy.wasm.runtime.v8",
                "code": {"local": {"filename": str(DIST / "ragweir.wasm")}},
            },
            "configuration": {
                "@type": "type.googleapis.com/google.protobuf.StringValue",
                "value": json.dumps(policy(bridge={"cluster": "none"})),
            },
        },
    },
}
"""A VM that sees no request. While it lives, V8 reuses its compiled code for every other."""


class WarmEnvoy:
    """Takes its clusters and listeners from files, which Envoy reads again when they are replaced."""

    def __init__(self, directory, bootstrap, options):
        self._directory, self.kind = directory, (bootstrap, options)
        self._versions = itertools.count()
        self._empty = None
        directory.mkdir()
        for name in TYPES:
            self._publish(name, [])
        config = bootstrap | {
            "node": {"id": "warm", "cluster": "warm"},
            "bootstrap_extensions": [*bootstrap.get("bootstrap_extensions", []), KEEPER],
            "dynamic_resources": {
                "cds_config": {"path_config_source": {"path": str(directory / "clusters.json")}},
                "lds_config": {"path_config_source": {"path": str(directory / "listeners.json")}},
            },
        }
        envoy = Envoy(Launcher(directory, kind=Process), config, "--drain-time-s", 0, *options)
        self.process, self.admin = envoy.process, envoy.admin

    async def load(self, resources):
        """In the order of Envoy's own start: clusters, their first health checks, and then listeners."""
        async with http_client() as http:

            async def is_live():
                with contextlib.suppress(httpx.TransportError):
                    ready = await http.get(f"http://{self.admin}/ready")
                    return ready.is_success and await self._statistics(http)

            before = await self.process.until(is_live)
            assert VMS in before, "without that gauge, a filter that lingers would go unnoticed"
            self._empty = self._empty or before

            async def take(name, subscription, warming):
                version = self._publish(name, resources[name])

                async def is_taken():
                    now = await self._statistics(http)
                    for refusal in [f"{subscription}.update_rejected", f"{subscription}.update_failure"]:
                        assert now[refusal] == "0", f"Envoy refused the {name}:\n{self.process.log[-3000:]}"
                    return now[f"{subscription}.version_text"] == f'"{version}"' and now[warming] == "0"

                await self.process.until(is_taken)

            await take("clusters", "cluster_manager.cds", "cluster_manager.warming_clusters")
            await take("listeners", "listener_manager.lds", "listener_manager.total_listeners_warming")

    async def unload(self):
        """Whether nothing is left of its gateway, so that it may serve another."""
        if self._empty is None:
            return False
        async with http_client() as http:

            async def until_as_new(names):
                async def is_as_new():
                    return select(await self._statistics(http), names) == select(self._empty, names)

                await eventually(is_as_new, SECONDS_TO_EMPTY)

            with contextlib.suppress(httpx.TransportError, AssertionError):
                # The filter retires first, while it still has a cluster through which to settle.
                self._publish("listeners", [])
                await until_as_new(rf"{VMS}|listener_manager\.(total_listeners_|lds\.update_(rej|fail))")
                self._publish("clusters", [])
                # Usage that was on its way when its VM went stays in the gauges. Only a drain reads them.
                await until_as_new(
                    r"(cluster|wasmcustom(?!\.ragweir\.(unbooked|vm_mib))|listener(?!\.admin)|http(?!\.admin|\.async-client))\."
                    r"|cluster_manager\.(\w+_clusters|cds\.update_(rej|fail))|server\.(live|state)$"
                )
                return True
        return False

    def _publish(self, name, resources):
        version, draft = str(next(self._versions)), self._directory / "draft"
        typed = [{"@type": TYPES[name], **resource} for resource in resources]
        draft.write_text(json.dumps({"version_info": version, "resources": typed}))
        draft.rename(self._directory / f"{name}.json")
        return version

    async def _statistics(self, http):
        page = await http.get(f"http://{self.admin}/stats")
        return dict(line.partition(": ")[::2] for line in page.text.splitlines())


def select(statistics, names):
    matches = re.compile(names).match
    return {name: value for name, value in statistics.items() if matches(name)}


class Loan(Process):
    """A warm Envoy's process as one test sees it. Once the test has signalled it, nobody else gets it."""

    def __init__(self, envoy):
        self.envoy, self.command = envoy, envoy.process.command
        self.touched = False
        self._log_start, self._final_log = len(envoy.process.log), None

    @property
    def popen(self):
        assert not self.has_ended, "this Envoy has been given back"
        self.touched = True
        return self.envoy.process.popen

    @property
    def log(self):
        return self._final_log if self.has_ended else self.envoy.process.log[self._log_start :]

    @property
    def has_ended(self):
        return self._final_log is not None

    def start(self):
        self.envoy.process.start()

    async def until(self, check):
        return await self.envoy.process.until(check)

    def end(self):
        self._final_log = self.log


class WarmEnvoys:
    """Starts another whenever all of the right kind are on loan."""

    def __init__(self, directory):
        self._directory = directory
        self._all, self._idle = [], []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for envoy in self._all:
            envoy.process.kill()

    @contextlib.asynccontextmanager
    async def serving(self, config, options):
        """Lends an Envoy that was started with these options, and now serves `config`."""
        bootstrap = {name: part for name, part in config.items() if name not in ["admin", "static_resources"]}
        loan = Loan(self._take(with_one_memory_cap(bootstrap), options))
        reusable = False
        try:
            await loan.envoy.load(with_fresh_vms(config["static_resources"], f"loan-{time.monotonic_ns()}"))
            yield loan
            reusable = not loan.touched and await loan.envoy.unload() and not CRASH.search(loan.log)
        finally:
            if reusable:
                self._idle.append(loan.envoy)
            else:
                loan.envoy.process.kill()
            loan.end()
            if len(self._idle) > MOST_IDLE:
                self._idle.pop(0).process.kill()

    def _take(self, *kind):
        for envoy in reversed(self._idle):
            if envoy.kind == kind:
                self._idle.remove(envoy)
                return envoy
        self._all.append(WarmEnvoy(self._directory / str(len(self._all)), *kind))
        return self._all[-1]


def with_one_memory_cap(bootstrap):
    """`ragweir up` and `ragweir envoy` assume different numbers of workers, and should still share Envoys."""
    cap = f'"max_heap_size_bytes": {4 << 30}'
    return json.loads(re.sub(r'"max_heap_size_bytes": \d+', cap, json.dumps(bootstrap)))


def with_fresh_vms(part, suffix):
    """Shared data and queues belong to a `vm_id`, so a new one starts with none."""
    if isinstance(part, list):
        return [with_fresh_vms(item, suffix) for item in part]
    if not isinstance(part, dict):
        return part
    if vm := part.get("vm_config"):
        return part | {"vm_config": vm | {"vm_id": vm.get("vm_id", "") + suffix}}
    return {name: with_fresh_vms(item, suffix) for name, item in part.items()}
