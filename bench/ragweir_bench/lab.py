"""What the servers of one run share, and what the benchmark knows of each."""

import re
import subprocess
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from rig.processes import Launcher, Process, crashes

from ragweir_bench.checks import Invalid
from ragweir_bench.machine import Cores


@dataclass(frozen=True)
class Backend:
    process: Process
    address: str
    counters: Callable[[], Counter[str]]


@dataclass(frozen=True)
class Lab:
    launcher: Launcher
    cores: Cores
    dist: Path
    reply_only: Path
    start_backend: Callable[["Lab"], Backend]
    """Each subject gets one of its own."""

    @contextmanager
    def apart(self) -> Iterator["Lab"]:
        """A lab whose servers end with the `with` block."""
        with Launcher(self.launcher.directory) as launcher:
            yield replace(self, launcher=launcher)


@dataclass(frozen=True)
class Subject:
    """A server under test, which has been started and may not be ready."""

    address: str
    parts: dict[str, Process]
    """`gateway`, and whichever of `bridge`, `redis` and `backend` it has."""
    waits: list[Callable[[], None]]
    """It is ready when each has returned."""
    counters: Callable[[], Counter[str]]
    """What its parts have counted so far."""
    worker_name: str | None = None
    """Of the gateway's thread that serves clients. Without one, all its threads do."""


def check_for_crashes(parts: Collection[Process]) -> None:
    if found := crashes(parts):
        raise Invalid("\n".join([*found, *(part.log[-2000:] for part in parts if not part.running)]))


def version(*command: str) -> str:
    printed = subprocess.check_output(command, stderr=subprocess.STDOUT, text=True, timeout=120)
    return str(re.findall(r"\d+\.\d+\.\d+", printed)[0])
