"""Starts one Redis, Valkey or Sentinel."""

import signal
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote

import redis

from rig import waiting
from rig.processes import Launcher, Part, Process, free_port
from rig.relay import Relay
from rig.security import Security

until = partial(waiting.until, despite=(OSError, redis.RedisError))
"""A server that does not answer, or refuses, counts as false."""


@dataclass(frozen=True)
class Server(Part):
    process: Process
    port: int
    """The port that others know it by: its relay's, if it has one."""
    url: str
    client: redis.Redis
    relay: Relay | None

    @property
    def reachable(self) -> bool:
        return self.process.running and (self.relay is None or self.relay.is_whole)

    def ask(self, *command: str | bytes | int) -> Any:
        """Redis's own reply, without the reshaping that the library gives some commands."""
        pool = self.client.connection_pool
        connection = pool.get_connection()
        try:
            connection.send_command(*command)  # type: ignore[no-untyped-call]
            return connection.read_response()
        finally:
            pool.release(connection)

    def fields(self, *command: str) -> dict[str, str]:
        """Of INFO or CLUSTER INFO."""
        return dict(line.split(":", 1) for line in self.ask(*command).decode().splitlines() if ":" in line)

    def wait(self) -> None:
        until(f"the server on port {self.port} answers", self.process.while_running(lambda: self.ask("PING")))


@dataclass(frozen=True)
class Servers:
    launcher: Launcher
    program: str | Path = "redis-server"
    security: Security | None = None

    def start(self, *settings: str, sentinel: bool = False, relayed: bool = False) -> Server:
        """Each setting is a line of its config."""
        port, security = free_port(), self.security
        name = f"{'sentinel' if sentinel else 'redis'}-{port}"
        lines = ["bind 127.0.0.1", *(security.settings(port, sentinel) if security else [f"port {port}"])]
        if not sentinel:
            lines += ['save ""', f"dbfilename {name}.rdb", "repl-diskless-sync-delay 0"]
            lines += ["maxmemory 64mb", "maxmemory-policy volatile-lru"]
        relay = self.launcher.enter_context(Relay(port)) if relayed else None
        if relay:
            lines += [f"{role}-announce-port {relay.port}" for role in ("replica", "cluster")]
        config = self.launcher.write(f"{name}.conf", "\n".join([*lines, *settings, ""]))
        # It has nothing to save, and on SIGTERM it would wait for its replicas.
        process = self.launcher.run(
            *(self.program, config, *["--sentinel"] * sentinel),
            log_file=config.with_suffix(".log"),
            stop_with=signal.SIGKILL,
        )

        options: dict[str, Any] = {"socket_timeout": 10, "retry": None, "protocol": 2}
        scheme = "redis://"
        if security:
            options |= {"ssl": True, "ssl_ca_certs": str(security.certificate)}
            options |= {"password": security.operator_password}
            scheme = f"rediss://ragweir:{quote(security.password, safe='')}@"
        client = self.launcher.enter_context(redis.Redis("127.0.0.1", port, **options))
        known_by = relay.port if relay else port
        return Server(process, known_by, f"{scheme}127.0.0.1:{known_by}", client, relay)
