"""Starts a program's server on a free loopback port, for the length of a `with` block."""

import subprocess
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from rig import ROOT
from rig.processes import Process, scratch_launcher
from rig.waiting import until

PATIENCE = 180
"""Seconds for any one step. A single busy core is slow to read a prompt."""


@dataclass(frozen=True)
class Server:
    address: str
    process: Process

    def stop(self) -> None:
        with suppress(subprocess.TimeoutExpired):
            self.process.stop()


def wait_until(holds: Callable[[], object], what: str) -> None:
    until(what, holds, PATIENCE, despite=())


@contextmanager
def serving(
    name: str, command: Sequence[str | Path], port: int, health: str, settings: Mapping[str, str]
) -> Iterator[Server]:
    """The server has a temporary directory as its home and working directory, and logs to .tools/NAME.log."""
    log = ROOT / f".tools/{name}.log"
    log.unlink(missing_ok=True)
    with scratch_launcher() as launcher:
        process = launcher.run(*command, env={"HOME": str(launcher.directory), **settings}, log_file=log)
        server = Server(f"127.0.0.1:{port}", process)
        launcher.callback(server.stop)
        process.await_page(f"http://{server.address}{health}", PATIENCE)
        yield server
