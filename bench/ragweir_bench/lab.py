"""What the servers of one run share, and what the benchmark knows of each."""

import re
import subprocess
import urllib.request
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from fleet.gateways import crashes
from fleet.processes import Process, Processes, until

from ragweir_bench.checks import Invalid
from ragweir_bench.machine import Cores


@dataclass(frozen=True)
class Lab:
    processes: Processes
    cores: Cores
    dist: Path
    reply_only: Path

    def write(self, name: str, text: str) -> Path:
        path = self.processes.directory / name
        path.write_text(text)
        return path

    @contextmanager
    def apart(self) -> Iterator["Lab"]:
        """A lab whose servers end with the `with` block."""
        with Processes(self.processes.directory) as processes:
            yield replace(self, processes=processes)


@dataclass(frozen=True)
class Subject:
    """A server under test, which has been started and may not be ready."""

    address: str
    parts: dict[str, Process]
    """`gateway`, and whichever of `bridge`, `redis` and `backend` it has."""
    ready_urls: list[str]
    counters: Callable[[], Counter[str]]
    """What its parts have counted so far."""
    worker_name: str | None = None
    """Of the gateway's thread that serves clients. Without one, all its threads do."""


def fetch(url: str) -> str:
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=20) as reply:
        return str(reply.read().decode())


def check_for_crashes(parts: Collection[Process]) -> None:
    if found := crashes(parts):
        raise Invalid("\n".join([*found, *(part.log[-2000:] for part in parts if not part.running)]))


def await_answer(ask: Callable[[], object], parts: Collection[Process]) -> None:
    """Until `ask` no longer raises. Gives up at once if a part ends."""

    def answers() -> bool:
        check_for_crashes(parts)
        ask()
        return True

    until(f"{', '.join(part.log_file.stem for part in parts)} are ready", answers, seconds=180)


def version(*command: str) -> str:
    printed = subprocess.check_output(command, stderr=subprocess.STDOUT, text=True, timeout=120)
    return str(re.findall(r"\d+\.\d+\.\d+", printed)[0])
