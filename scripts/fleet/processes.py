"""Programs that are started with a log, signalled by id, and stopped together."""

import os
import random
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

import redis

T = TypeVar("T")
given_ports: set[int] = set()


def free_port() -> int:
    """Below the kernel's own range, so that no other socket is given it while a server restarts."""
    while True:
        port = random.SystemRandom().randrange(12000, 32000)
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port))
            if port not in given_ports:
                given_ports.add(port)
                return port


def until(what: str, check: Callable[[], T | None], seconds: float = 60) -> T:
    """The first true result of `check`. A server that does not answer counts as false."""
    deadline, failure = time.monotonic() + seconds, None
    while time.monotonic() < deadline:
        try:
            if result := check():
                return result
        except (OSError, redis.RedisError) as error:
            failure = error
        time.sleep(0.05)
    raise TimeoutError(f"waited {seconds} s until {what}") from failure


class Process:
    def __init__(self, command: list[str], log_file: Path) -> None:
        self.command, self.log_file, self.frozen = command, log_file, False
        self.start()

    def start(self) -> None:
        """Also starts it again after `kill`."""
        # The developer's own settings could name a Redis that is not the drill's.
        environment = {name: value for name, value in os.environ.items() if not name.startswith("RAGWEIR_")}
        with self.log_file.open("ab") as log:
            self.popen = subprocess.Popen(
                self.command, stdout=log, stderr=log, env=environment, cwd=self.log_file.parent
            )

    @property
    def log(self) -> str:
        return self.log_file.read_text(errors="replace")

    @property
    def running(self) -> bool:
        return self.popen.poll() is None and not self.frozen

    def allocated_mib(self) -> float:
        """Without its program's pages, which the kernel drops at will, and so could hide a leak."""
        return self._mib("RssAnon") + self._mib("VmSwap")

    def peak_resident_mib(self) -> float:
        return self._mib("VmHWM")

    def _mib(self, field: str) -> float:
        status = Path(f"/proc/{self.popen.pid}/status").read_text()
        return int(status.partition(f"{field}:")[2].split()[0]) / 1024

    def freeze(self) -> None:
        self.frozen = True
        self.popen.send_signal(signal.SIGSTOP)

    def thaw(self) -> None:
        self.popen.send_signal(signal.SIGCONT)
        self.frozen = False

    def kill(self) -> None:
        self.popen.kill()
        self.popen.wait()


class Processes(ExitStack):
    """Kills what it started when its `with` block ends."""

    def __init__(self, directory: Path) -> None:
        super().__init__()
        self.directory = directory
        self.started: list[Process] = []

    def run(self, name: str, *command: object) -> Process:
        process = Process([str(word) for word in command], self.directory / f"{name}.log")
        self.callback(process.kill)
        self.started.append(process)
        return process


@contextmanager
def scratch_processes(keep_in: Path | None = None) -> Iterator[Processes]:
    """Their logs go to `keep_in`, or to a folder that is removed afterwards."""
    with TemporaryDirectory(prefix="ragweir-") as scratch:
        directory = (keep_in or Path(scratch)).resolve()
        directory.mkdir(parents=True, exist_ok=True)
        with Processes(directory) as processes:
            yield processes
