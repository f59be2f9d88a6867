"""A PostgreSQL on loopback, in a temporary folder, for the pgvector example and the tests."""

import os
import shutil
import signal
from contextlib import ExitStack
from pathlib import Path
from typing import Self

import psycopg

from rig.processes import Process, free_port, scratch_launcher
from rig.waiting import until

# PostgreSQL does not run as root.
USER = "nobody" if os.geteuid() == 0 else None


class ScratchPostgres:
    """Running for the length of a `with` block. Any local user may connect as `postgres`."""

    def __enter__(self) -> Self:
        self.port = free_port()
        with ExitStack() as cleanup:
            # A folder of its own, since USER may not enter the caller's.
            self._launcher = cleanup.enter_context(scratch_launcher())
            self.data = self._launcher.directory / "data"
            _hand_over(self._launcher.directory)
            options = ["--username=postgres", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync"]
            initdb = self._run("initdb", *options)
            if initdb.popen.wait(60):
                raise RuntimeError(f"initdb failed:\n{initdb.log}")
            self.start()
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def url(self, database: str = "postgres") -> str:
        return f"postgres://postgres@127.0.0.1:{self.port}/{database}"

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
        connect = self._process.while_running(lambda: psycopg.connect(self.url(), connect_timeout=2))
        until("PostgreSQL answers", connect, despite=(psycopg.OperationalError,)).close()

    def stop(self) -> None:
        """Stops it as a crash would: at once, leaving recovery to the next start."""
        self._process.stop()

    def _run(self, program: str, *arguments: str) -> Process:
        command = (_find_programs() / program, "-D", self.data, *arguments)
        return self._launcher.run(*command, user=USER, stop_with=signal.SIGQUIT)


def _hand_over(path: Path) -> None:
    if USER:
        shutil.chown(path, USER)


def _find_programs() -> Path:
    found = shutil.which("postgres")
    if found is None:
        raise RuntimeError("postgres is not on PATH: run scripts/setup.sh postgres, and use .tools/bin")
    return Path(found).resolve().parent
