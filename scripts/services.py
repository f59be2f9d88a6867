"""Starts the sample backend and `ragweir up` for the length of a `with` block."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


@dataclass(frozen=True)
class Service:
    process: subprocess.Popen[str]
    addresses: dict[str, str]
    """From its `ready NAME=ADDRESS ...` line."""


@contextmanager
def running(*command: str | Path) -> Iterator[Service]:
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            ready = next((line for line in process.stdout or () if line.startswith("ready ")), None)
            if ready is None:
                sys.exit(f"{command[0]} did not start")
            yield Service(process, dict(field.split("=", 1) for field in ready.split()[1:]))
        finally:
            process.terminate()


def sample_backend(delay: float) -> AbstractContextManager[Service]:
    return running(sys.executable, ROOT / "examples/sample-backend/server.py", "--port=0", f"--delay={delay}")


def gateway(policy: Path, backend: Service, *flags: str) -> AbstractContextManager[Service]:
    address = backend.addresses["listen"]
    return running(ROOT / "dist/ragweir", "up", "--policy", policy, "--backend", address, *flags)
