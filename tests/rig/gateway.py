"""Starts ragweir's own programs: a command, a bridge, `ragweir up`, and the examples' backends."""

import signal
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

from rig import DIST, ROOT
from rig.processes import Launcher, Part, Process, environment, free_address

ANY_PORTS = tuple(f"--{name}=127.0.0.1:0" for name in ("listen", "admin", "envoy-admin"))
PGVECTOR_EXAMPLE = ROOT / "examples/pgvector-rag"
# Its first start downloads a model.
PGVECTOR_START_SECONDS = 900


def ragweir(
    *arguments: object, env: Mapping[str, str] | None = None, dist: Path = DIST
) -> subprocess.CompletedProcess[str]:
    """Runs a `ragweir` command to its end."""
    command = [str(word) for word in (dist / "ragweir", *arguments)]
    return subprocess.run(command, env=environment(env), capture_output=True, text=True, timeout=60)


class Bridge(Part):
    """A standalone bridge, which keeps its ports when it is started again."""

    def __init__(
        self,
        launcher: Launcher,
        redis: str,
        *flags: object,
        env: Mapping[str, str] | None = None,
        dist: Path = DIST,
    ) -> None:
        self.listen, self.admin = free_address(), free_address()
        addresses = ("--listen", self.listen, "--admin", self.admin, "--redis", redis)
        self.process = launcher.run(dist / "ragweir-bridge", *addresses, *flags, env=env)

    def wait(self) -> None:
        self.process.await_page(f"http://{self.admin}/readyz")


class Up(Part):
    """`ragweir up`. Its addresses are known once it serves. Unless told where, it keeps no books."""

    listen: str
    admin: str
    envoy_admin: str

    def __init__(
        self,
        launcher: Launcher,
        policy: Path,
        backend: str,
        *flags: object,
        env: Mapping[str, str] | None = None,
        dist: Path = DIST,
        keeps_books: bool = False,
    ) -> None:
        if not (keeps_books or any(str(flag).startswith(("--redis", "--data-dir")) for flag in flags)):
            flags = (*flags, "--in-memory")
        command = (dist / "ragweir", "up", "--policy", policy, *(("--backend", backend) if backend else ()))
        # SIGTERM would wait for requests, and drain an Envoy that is only borrowed.
        self.process = launcher.run(*command, *flags, env=env, stop_with=signal.SIGINT)

    def wait(self) -> None:
        # Longer than `up` waits for its parts, so that its own message is the one shown.
        addresses = self.process.await_addresses(seconds=120)
        self.listen, self.admin = addresses["listen"], addresses["admin"]
        self.envoy_admin = addresses["envoy-admin"]


def start_sample_backend(launcher: Launcher, delay: float = 0) -> Process:
    return launcher.run(
        sys.executable, ROOT / "examples/sample-backend/server.py", "--port=0", f"--delay={delay}"
    )


def sample_backend(launcher: Launcher, delay: float = 0) -> str:
    """Its address, once it serves."""
    return start_sample_backend(launcher, delay).await_addresses()["listen"]


def pgvector_backend(launcher: Launcher, database: str, corpus: Path) -> str:
    """Its address, once it serves."""
    env = {"DATABASE_URL": database, "PYTHONPATH": str(PGVECTOR_EXAMPLE)}
    process = launcher.run(sys.executable, "-m", "pgvector_rag", "--port=0", f"--corpus={corpus}", env=env)
    return process.await_addresses(PGVECTOR_START_SECONDS)["listen"]
