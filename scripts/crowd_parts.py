"""A client and a backend in bare HTTP. With an HTTP library, `make crowd` would mostly time that library."""

import asyncio
import contextlib
import json
import re
import time
from collections import defaultdict
from dataclasses import dataclass

CONTENT_LENGTH = re.compile(rb"content-length: (\d+)", re.IGNORECASE)
CACHE_STATUS = re.compile(rb"cache-status: ([^\r]*)")


async def read_message(reader: asyncio.StreamReader) -> tuple[bytes, bytes]:
    head = await reader.readuntil(b"\r\n\r\n")
    length = CONTENT_LENGTH.search(head)
    return head, await reader.readexactly(int(length[1])) if length else b""


@dataclass(frozen=True)
class Question:
    name: str
    seconds: float = 0
    """How long the backend takes over it."""
    path: str = "/ask"

    def request(self) -> bytes:
        body = json.dumps({"name": self.name, "seconds": self.seconds})
        head = f"POST {self.path} HTTP/1.1\r\nhost: crowd\r\nx-tenant-id: acme\r\n"
        return f"{head}content-type: application/json\r\ncontent-length: {len(body)}\r\n\r\n{body}".encode()


@dataclass(frozen=True)
class Reply:
    head: bytes
    body: bytes

    @property
    def cache_status(self) -> str:
        found = CACHE_STATUS.search(self.head)
        return found[1].decode() if found else ""

    @property
    def is_fresh_hit(self) -> bool:
        return "; hit; " in self.cache_status and "ttl=-" not in self.cache_status

    @property
    def call(self) -> int | None:
        """Which of the backend's calls for the question gave this answer, from 1."""
        return int(json.loads(self.body)["call"]) if self.head.startswith(b"HTTP/1.1 200") else None


@dataclass(frozen=True)
class Connection:
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter

    def send(self, request: bytes) -> None:
        self.writer.write(request)

    async def reply(self) -> Reply:
        return Reply(*await read_message(self.reader))

    async def ask(self, question: Question) -> Reply:
        self.send(question.request())
        return await self.reply()

    def hang_up(self) -> None:
        self.writer.close()


async def connect(addresses: list[str], count: int) -> list[Connection]:
    """To each address in turn."""
    places = [addresses[number % len(addresses)].rsplit(":", 1) for number in range(count)]
    return [Connection(*await asyncio.open_connection(host, port)) for host, port in places]


class Backend:
    """Gives 2 KiB answers, and notes when each call for a question began."""

    def __init__(self) -> None:
        self.calls: defaultdict[str, list[float]] = defaultdict(list)

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        ended = (asyncio.IncompleteReadError, ConnectionError, asyncio.CancelledError)
        with contextlib.suppress(*ended), contextlib.closing(writer):
            while True:
                asked = json.loads((await read_message(reader))[1])
                calls = self.calls[asked["name"]]
                calls.append(time.monotonic())
                body = json.dumps({"call": len(calls), "answer": "weir " * 400}).encode()
                await asyncio.sleep(asked["seconds"])
                head = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n"
                writer.write(head % len(body) + body)

    async def until_called(self, question: Question, times: int = 1) -> float:
        """When that call began."""
        async with asyncio.timeout(20):
            while len(self.calls[question.name]) < times:
                await asyncio.sleep(0.01)
        return self.calls[question.name][times - 1]
