"""`ragweir up` with a recipe's policy, and what it has charged."""

import re
import subprocess
import urllib.error
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from rig import DIST, ROOT
from rig.gateway import ANY_PORTS, Up
from rig.processes import scratch_launcher
from rig.waiting import fetch

from .servers import PATIENCE, Server, wait_until


class Gateway:
    def __init__(self, up: Up) -> None:
        self.up = up
        self.url = f"http://{up.listen}"

    def charged(self) -> int:
        """The tokens charged for every call that has ended.

        The one worker hands its counts to Envoy in batches. Once a later request is counted, so are they.
        """
        refusals = self.count("tenant_required")
        with suppress(urllib.error.HTTPError):
            fetch(f"{self.url}/")
        wait_until(lambda: self.count("tenant_required") > refusals, "a request without a tenant is refused")
        return self.count("tokens-charged")

    def count(self, name: str) -> int:
        stats = fetch(f"http://{self.up.envoy_admin}/stats?filter=ragweir")
        return sum(map(int, re.findall(rf"\.{name}: (\d+)", stats)))

    def purge(self, *flags: str) -> None:
        command = [str(DIST / "ragweir"), "purge", "--admin", self.up.admin, *flags]
        subprocess.run(command, check=True, timeout=PATIENCE)


def recipe(name: str) -> Path:
    return ROOT / f"examples/recipes/{name}.policy.yaml"


@contextmanager
def in_front_of(backend: Server, policy: Path) -> Iterator[Gateway]:
    with scratch_launcher(foreground=True) as launcher:
        up = Up(launcher, policy, backend.address, *ANY_PORTS, "--workers=1")
        up.wait()
        yield Gateway(up)
