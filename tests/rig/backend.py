"""The stand-in backend, which records its calls and answers as it is told to."""

import asyncio
import gzip
import json
import ssl
import zlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from aiohttp import web

Chunk = bytes | asyncio.Event


@dataclass
class Call:
    number: int
    method: str
    path: str
    headers: Mapping[str, str]
    body: bytes

    @property
    def json(self) -> Any:
        return json.loads(self.body)


@dataclass
class Answer:
    body: object = None
    """Bytes, JSON content, or a function from the Call to either. By default unlike any other answer."""
    status: int = 200
    headers: Mapping[str, str] = field(default_factory=dict)
    delay: float = 0
    gate: asyncio.Event | None = None
    """Holds the answer back until it is set."""
    chunks: Sequence[Chunk] | None = None
    """Streamed in place of `body`, as text/event-stream unless `headers` says otherwise.
    An asyncio.Event among them holds back the rest until it is set."""
    chunk_delay: float = 0.005
    cut: bool = False
    """Drops the connection after the chunks, or halfway through the body."""
    gzip: bool = False

    def content(self, call: Call) -> bytes:
        body = self.body(call) if callable(self.body) else self.body
        if body is None:
            body = {
                "answer": f"answer {call.number}",
                "tenant": call.headers.get("x-tenant-id"),
                "sources": [{"id": "doc-1", "version": 1}],
                "usage": {"total_tokens": 10},
            }
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        return gzip.compress(content) if self.gzip else content


def compressed(chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    """One gzip stream, flushed after each chunk as a streaming server does."""
    packer = zlib.compressobj(wbits=31)
    for chunk in chunks:
        if isinstance(chunk, asyncio.Event):
            yield chunk
        else:
            yield packer.compress(chunk) + packer.flush(zlib.Z_SYNC_FLUSH)
    yield packer.flush()


Answering = Answer | Callable[[Call], Answer]


class Backend:
    """Serves for the length of an `async with` block. A long run passes `keeps_calls=False`."""

    def __init__(
        self,
        default: Answering | None = None,
        keeps_calls: bool = True,
        tls: ssl.SSLContext | None = None,
        port: int = 0,
        host: str = "127.0.0.1",
    ) -> None:
        self._tls, self.port, self._host = tls, port, host
        self.calls: list[Call] = []
        self._keeps_calls = keeps_calls
        self.received = 0
        """Bytes of all bodies, whole or not."""
        self.default = default or Answer()
        """A function runs as soon as its call arrives."""
        self._script: deque[Answering] = deque()

    def script(self, *answers: Answering) -> None:
        """The next calls get these, in order; later ones get `default`."""
        self._script.extend(answers)

    def reset(self) -> None:
        """For the next test on the same gateway."""
        self.calls.clear()
        self._script.clear()
        self.default = Answer()

    async def __aenter__(self) -> Self:
        server = web.Server(self._handle, auto_decompress=False, access_log=None)
        self._runner = web.ServerRunner(server, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, self._host, self.port, backlog=1024, ssl_context=self._tls).start()
        self.port = self._runner.addresses[0][1]
        self.address = f"{self._host}:{self.port}"
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._runner.cleanup()

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        try:
            pieces = []
            async for piece in request.content.iter_any():
                pieces.append(piece)
                self.received += len(piece)
            body = b"".join(pieces)
            call = Call(len(self.calls) + 1, request.method, request.raw_path, request.headers, body)
            if self._keeps_calls:
                self.calls.append(call)
            answer = self._script.popleft() if self._script else self.default
            answer = answer(call) if callable(answer) else answer
            if answer.gate:
                await answer.gate.wait()
            if answer.delay:
                await asyncio.sleep(answer.delay)
            return await self._send(request, call, answer)
        except ConnectionError:
            # Envoy hung up, as it does when its client has.
            return web.Response()

    async def _send(self, request: web.BaseRequest, call: Call, answer: Answer) -> web.StreamResponse:
        response = web.StreamResponse(status=answer.status)
        chunks: Iterable[Chunk] | None = answer.chunks
        if chunks is None:
            content = answer.content(call)
            chunks = [content[: len(content) // 2] if answer.cut else content]
            response.content_length = len(content)
        response.content_type = "application/json" if answer.chunks is None else "text/event-stream"
        if answer.gzip:
            response.headers["content-encoding"] = "gzip"
        response.headers.update(answer.headers)
        await response.prepare(request)
        if answer.gzip and answer.chunks is not None:
            chunks = compressed(chunks)
        for chunk in chunks:
            if isinstance(chunk, asyncio.Event):
                await chunk.wait()
                continue
            await response.write(chunk)
            if answer.chunks is not None or answer.cut:
                await asyncio.sleep(answer.chunk_delay)
        if answer.cut and request.transport:
            request.transport.close()
        return response
