"""A PostgreSQL on loopback, in a temporary folder, for the pgvector example and the tests."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Self

import psycopg

# PostgreSQL does not run as root.
USER = "nobody" if os.geteuid() == 0 else None
START_SECONDS = 30


class ScratchPostgres:
    """Running for the length of a `with` block. Any local user may connect as `postgres`."""

    def __init__(self, port: int | None = None) -> None:
        self.port = port or _free_port()
        self._process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        self._folder = Path(tempfile.mkdtemp(prefix="ragweir-postgres-"))
        self.data = self._folder / "data"
        try:
            _hand_over(self._folder)
            self._programs = _find_programs()
            options = ["--username=postgres", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync"]
            if self._run("initdb", *options).wait(60):
                raise RuntimeError(f"initdb failed:\n{self.log}")
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        shutil.rmtree(self._folder)

    def url(self, database: str = "postgres") -> str:
        return f"postgres://postgres@127.0.0.1:{self.port}/{database}"

    @property
    def log(self) -> str:
        return (self._folder / "log").read_text(errors="replace")

    def write(self, name: str, content: bytes) -> None:
        """Puts a file, such as a key, into the data folder."""
        path = self.data / name
        path.write_bytes(content)
        path.chmod(0o600)
        _hand_over(path)

    def start(self, *settings: str) -> None:
        defaults = (
            f"port={self.port}",
            "listen_addresses=127.0.0.1",
            "unix_socket_directories=",
            "fsync=off",
        )
        self._process = self._run("postgres", *(f"--{setting}" for setting in defaults + settings))
        deadline = time.monotonic() + START_SECONDS
        while self._process.poll() is None and time.monotonic() < deadline:
            try:
                psycopg.connect(self.url(), connect_timeout=2).close()
                return
            except psycopg.OperationalError:
                time.sleep(0.05)
        raise RuntimeError(f"PostgreSQL did not start:\n{self.log}")

    def stop(self) -> None:
        """Stops it as a crash would: at once, leaving recovery to the next start."""
        if self._process:
            self._process.send_signal(signal.SIGQUIT)
            self._process.wait(30)

    def _run(self, program: str, *arguments: str) -> subprocess.Popen[bytes]:
        command = [str(self._programs / program), "-D", str(self.data), *arguments]
        with (self._folder / "log").open("ab") as log:
            return subprocess.Popen(command, stdout=log, stderr=log, cwd=self._folder, user=USER)


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def _hand_over(path: Path) -> None:
    if USER:
        shutil.chown(path, USER)


def _find_programs() -> Path:
    found = shutil.which("postgres")
    if found is None:
        raise RuntimeError("postgres is not on PATH: run scripts/setup.sh postgres, and use .tools/bin")
    return Path(found).resolve().parent
