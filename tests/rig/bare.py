"""A client in bare HTTP. With an HTTP library, a run under load would mostly time that library."""

import asyncio
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

CONTENT_LENGTH = re.compile(rb"content-length: (\d+)", re.IGNORECASE)
CACHE_STATUS = re.compile(rb"cache-status: ([^\r]*)")


def head(path: str, tenant: str, headers: Mapping[str, object]) -> bytes:
    usual = {"host": "rag.test", "x-tenant-id": tenant, "content-type": "application/json"}
    lines = "".join(f"{name}: {value}\r\n" for name, value in {**usual, **headers}.items())
    return f"POST {path} HTTP/1.1\r\n{lines}\r\n".encode()


def request(
    path: str, content: object, tenant: str = "acme", headers: Mapping[str, object] | None = None
) -> bytes:
    body = json.dumps(content).encode()
    return head(path, tenant, {**(headers or {}), "content-length": len(body)}) + body


@dataclass(frozen=True)
class Reply:
    head: bytes
    body: bytes

    @property
    def status(self) -> int:
        return int(self.head.split(maxsplit=2)[1])

    @property
    def cache_status(self) -> str:
        status = CACHE_STATUS.search(self.head)
        return status[1].decode() if status else ""

    @property
    def is_ok(self) -> bool:
        return self.head.startswith(b"HTTP/1.1 200")

    @property
    def is_fresh_hit(self) -> bool:
        status = self.cache_status
        return "; hit; " in status and "ttl=-" not in status


@dataclass(frozen=True)
class Connection:
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter

    def send(self, request: bytes) -> None:
        self.writer.write(request)

    async def reply(self) -> Reply:
        head = await self.reader.readuntil(b"\r\n\r\n")
        length = CONTENT_LENGTH.search(head)
        return Reply(head, await self.reader.readexactly(int(length[1])) if length else b"")

    async def ask(self, request: bytes) -> Reply:
        self.send(request)
        return await self.reply()

    def hang_up(self) -> None:
        self.writer.close()


async def connect(addresses: Sequence[str], count: int, limit: int = 1 << 16) -> list[Connection]:
    """To each address in turn. `limit` is about how much each reads ahead."""
    places = [addresses[number % len(addresses)].rsplit(":", 1) for number in range(count)]
    return [Connection(*await asyncio.open_connection(host, port, limit=limit)) for host, port in places]
