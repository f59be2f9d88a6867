"""The launcher: programs that are started with a log, signalled by id, and stopped together."""

import asyncio
import itertools
import os
import random
import re
import resource
import signal
import socket
import subprocess
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

from rig.waiting import fetch, until

T = TypeVar("T")
CRASH = re.compile(
    r"Function: \S+ failed|panicked at|RuntimeError: |Caught \w+.*suspect fault"
    # A refused policy is reported in nearly the same words as a crash.
    r"|Wasm VM failed(?! Failed to configure base)"
)


def ports_of_this_process() -> Iterator[int]:
    """Below the kernel's own range and apart from those of pytest's other processes, so that no other
    socket is given one while its server starts or restarts."""
    number = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
    ports = list(range(12000 + number, 32000, int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1"))))
    random.Random().shuffle(ports)
    return itertools.cycle(ports)


_ports = ports_of_this_process()
_file_numbers = itertools.count(1)


def free_port() -> int:
    while True:
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port := next(_ports)))
            return port


def free_address() -> str:
    return f"127.0.0.1:{free_port()}"


def allow_open_files(count: int) -> None:
    """For this process, and for those that it starts from now on."""
    allowed, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(allowed, count), most))


def environment(extra: Mapping[str, str] | None = None) -> dict[str, str]:
    """The developer's own RAGWEIR_* settings could name a Redis that is not the run's."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("RAGWEIR_")}
    return inherited | dict(extra or {})


def status_mib(pid: int, name: str) -> float:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition(f"{name}:")[2].split()[0]) / 1024


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


class Ended(Exception):
    """A program ended while it was being waited for."""


@dataclass(eq=False)
class Process:
    command: list[str]
    log_file: Path
    env: Mapping[str, str] = field(repr=False)
    cwd: Path | None
    user: str | None = None
    stop_with: signal.Signals = signal.SIGTERM
    shows_errors: bool = False
    """Leaves its standard error on the terminal, and so out of the log."""
    frozen: bool = False

    def start(self) -> None:
        """Also starts it again after `kill` or `stop`."""
        with self.log_file.open("ab") as log:
            self.popen = subprocess.Popen(
                self.command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=None if self.shows_errors else log,
                env=self.env,
                cwd=self.cwd,
                user=self.user,
            )

    @property
    def log(self) -> str:
        return self.log_file.read_text(errors="replace")

    @property
    def running(self) -> bool:
        return self.popen.poll() is None and not self.frozen

    def while_running(self, check: Callable[[], T]) -> Callable[[], T]:
        """Makes a wait for `check` fail at once if the process ends."""

        def checked() -> T:
            if self.popen.poll() is not None:
                raise Ended(
                    f"{self.command[0]} ended with status {self.popen.returncode}\n{self.log[-6000:]}"
                )
            return check()

        return checked

    def await_page(self, url: str, seconds: float = 60) -> None:
        until(f"{url} answers", self.while_running(lambda: [fetch(url)]), seconds)

    def await_addresses(self, seconds: float = 60) -> dict[str, str]:
        """The fields of its `ready NAME=ADDRESS ...` line."""
        find = self.while_running(lambda: re.search(r"^ready (.*)\n", self.log, re.MULTILINE))
        line = until(f"{self.command[0]} is ready", find, seconds)
        return dict(pair.split("=", 1) for pair in line[1].split())

    def allocated_mib(self) -> float:
        """Without its program's pages, which the kernel drops at will, and so could hide a leak."""
        return self._mib("RssAnon") + self._mib("VmSwap")

    def peak_resident_mib(self) -> float:
        return self._mib("VmHWM")

    def reset_peak_mib(self) -> float:
        Path(f"/proc/{self.popen.pid}/clear_refs").write_text("5")
        return self.peak_resident_mib()

    def cpu_seconds(self) -> float:
        return cpu_seconds(self.popen.pid)

    def _mib(self, name: str) -> float:
        return status_mib(self.popen.pid, name)

    def freeze(self) -> None:
        self.frozen = True
        self.popen.send_signal(signal.SIGSTOP)

    def thaw(self) -> None:
        self.popen.send_signal(signal.SIGCONT)
        self.frozen = False

    def kill(self) -> None:
        self.popen.kill()
        self.popen.wait()

    def stop(self) -> None:
        """Raises TimeoutExpired if it had to be killed."""
        self.popen.send_signal(self.stop_with)
        self.thaw()
        try:
            self.popen.wait(10)
        finally:
            self.kill()


class Part:
    """A server that has been started. Starting does not wait, so that several start side by side."""

    process: Process

    def wait(self) -> None:
        """Returns once it serves."""
        raise NotImplementedError

    async def ready(self) -> None:
        await asyncio.to_thread(self.wait)


class Launcher(ExitStack):
    """Stops what it started when its `with` block ends. Logs and written files go to `directory`.

    In the `foreground`, programs run as if the user had typed them: with the user's settings and working
    directory, and with their errors on the terminal.
    """

    def __init__(self, directory: Path, foreground: bool = False, kind: type[Process] = Process) -> None:
        super().__init__()
        self.directory, self._foreground, self._kind = directory, foreground, kind
        self.started: list[Process] = []

    def new_file(self, name: str) -> Path:
        return self.directory / f"{next(_file_numbers)}-{name}"

    def write(self, name: str, text: str) -> Path:
        path = self.new_file(name)
        path.write_text(text)
        return path

    def run(
        self,
        *command: object,
        env: Mapping[str, str] | None = None,
        log_file: Path | None = None,
        user: str | None = None,
        stop_with: signal.Signals = signal.SIGTERM,
    ) -> Process:
        words = [str(word) for word in command]
        process = self._kind(
            words,
            log_file or self.new_file(f"{Path(words[0]).name}.log"),
            env={**os.environ, **(env or {})} if self._foreground else environment(env),
            cwd=None if self._foreground else self.directory,
            user=user,
            stop_with=stop_with,
            shows_errors=self._foreground,
        )
        process.start()
        self.callback(process.stop)
        self.started.append(process)
        return process


@contextmanager
def scratch_launcher(keep_in: Path | None = None, foreground: bool = False) -> Iterator[Launcher]:
    """Its files go to `keep_in`, or to a folder that is removed afterwards."""
    with TemporaryDirectory(prefix="ragweir-") as scratch:
        directory = (keep_in or Path(scratch)).resolve()
        directory.mkdir(parents=True, exist_ok=True)
        with Launcher(directory, foreground) as launcher:
            yield launcher


def crashes(parts: Iterable[Process]) -> list[str]:
    """Each line of a log that tells of a crash, and each part that has ended."""
    found = []
    for part in parts:
        found += [f"{part.log_file.name}: {line}" for line in part.log.splitlines() if CRASH.search(line)]
        if part.popen.poll() is not None:
            found.append(f"{part.log_file.name}: ended with status {part.popen.returncode}")
    return found
