"""`make conformance`: the store's conformance suite on each server, in each topology."""

import argparse
import itertools
import json
import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from rig import ROOT
from rig.processes import scratch_launcher
from rig.security import Security
from rig.servers import Servers
from rig.topologies import Cluster, Sentinel, Single, Topology

TOPOLOGIES: dict[str, Callable[[Servers], Topology]] = {
    "single": Single,
    "sentinel": Sentinel,
    "cluster": Cluster,
}


def build_suite() -> str:
    # The whole workspace, as `make test-rust` builds it, so that nothing is compiled twice.
    command = ["cargo", "test", "--locked", "--workspace", "--test", "conformance", "--no-run"]
    output = subprocess.check_output([*command, "--message-format", "json-render-diagnostics"], cwd=ROOT)
    built = [json.loads(line) for line in output.splitlines()]
    return str(next(b["executable"] for b in built if b.get("target", {}).get("name") == "conformance"))


def conforms(suite: str, program: str, topology: str, secured: bool) -> bool:
    with scratch_launcher() as launcher:
        security = Security(launcher.directory) if secured else None
        redis = TOPOLOGIES[topology](Servers(launcher, program, security))
        environment = {**os.environ, **(security.environment if security else {})}
        environment["RAGWEIR_CONFORMANCE_REDIS"] = redis.url
        run = subprocess.run(
            [suite, "redis_conforms"], env=environment, capture_output=True, text=True, timeout=600
        )
        # Otherwise a suite that ignored the URL would pass.
        used = any("cmdstat_evalsha" in node.fields("INFO", "commandstats") for node in redis.nodes)
        server = redis.nodes[0].fields("INFO", "server")

    name = (
        f"Valkey {server['valkey_version']}"
        if "valkey_version" in server
        else f"Redis {server['redis_version']}"
    )
    passed = run.returncode == 0 and used
    result = run.stdout.strip().splitlines()[-1] if passed else f"FAILED\n{run.stdout}{run.stderr}"
    print(f"{name:<14}{topology:<10}{'TLS, ACL' if secured else 'plain':<10}{result}", flush=True)
    return passed


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", nargs="+", metavar="SERVER", help="a redis-server or valkey-server")
    parser.add_argument("--short", action="store_true", help="only Sentinel and Cluster, with TLS and ACL")
    parser.add_argument("--suite", type=Path, help="the suite's executable, if it is built already")
    arguments = parser.parse_args()
    suite = str(arguments.suite or build_suite())
    topologies, security = (
        (["sentinel", "cluster"], [True]) if arguments.short else (list(TOPOLOGIES), [False, True])
    )
    results = [conforms(suite, *case) for case in itertools.product(arguments.programs, topologies, security)]
    return all(results)


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
