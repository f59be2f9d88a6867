"""Runs wrk, the load generator."""

import itertools
import json
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

from ragweir_bench.traffic import Traffic

SCRIPT = Path(__file__).with_name("wrk.lua")
LONGEST_COUNTED_RUN = 600


@dataclass(frozen=True)
class Sent:
    requests: int
    """Those that were answered. When a timed run ends, each connection abandons one more."""
    errors: int
    seconds: float = 0
    latency_us: dict[str, int] = field(default_factory=dict)


class Wrk:
    def __init__(self, address: str, traffic: Traffic, file: Path) -> None:
        self.address, self.file = address, file
        self.first_serials = itertools.count(step=10**9)
        with file.open("wb") as requests:
            requests.writelines(b"%d\n%s" % (len(request), request) for request in traffic.requests)

    def send_for(self, seconds: int, connections: int) -> Sent:
        return self._run(connections, seconds, total=0)

    def send_exactly(self, total: int, connections: int) -> Sent:
        sent = self._run(connections, LONGEST_COUNTED_RUN, total)
        if sent.requests != total:
            raise TimeoutError(f"only {sent.requests} of {total} requests were answered")
        return sent

    def _run(self, connections: int, seconds: int, total: int) -> Sent:
        command = ["wrk", "--threads=1", f"--connections={connections}", f"--duration={seconds}s"]
        command += ["--timeout=20s", f"--script={SCRIPT}", f"http://{self.address}", "--"]
        command += [str(self.file), str(next(self.first_serials)), str(total)]
        printed = subprocess.check_output(command, text=True, timeout=seconds + 60)
        return Sent(**json.loads(printed.splitlines()[-1]))
