"""A backend that records its calls and answers as a test tells it to."""

import asyncio
import gzip
import json
import zlib
from collections import deque
from dataclasses import dataclass, field

from aiohttp import web


@dataclass
class Call:
    number: int
    method: str
    path: str
    headers: dict
    body: bytes


@dataclass
class Answer:
    body: object = None
    """Bytes, JSON content, or a function from the Call to either. By default unlike any other answer."""
    status: int = 200
    headers: dict = field(default_factory=dict)
    delay: float = 0
    gate: asyncio.Event | None = None
    """Holds the answer back until it is set."""
    chunks: list | None = None
    """Streamed in place of `body`, as text/event-stream unless `headers` says otherwise.
    An asyncio.Event among them holds back the rest until it is set."""
    chunk_delay: float = 0.005
    cut: bool = False
    """Drops the connection after the chunks, or halfway through the body."""
    gzip: bool = False

    def content(self, call):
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


def compressed(chunks):
    """One gzip stream, flushed after each chunk as a streaming server does."""
    packer = zlib.compressobj(wbits=31)
    for chunk in chunks:
        is_gate = isinstance(chunk, asyncio.Event)
        yield chunk if is_gate else packer.compress(chunk) + packer.flush(zlib.Z_SYNC_FLUSH)
    yield packer.flush()


class Backend:
    def __init__(self):
        self.calls = []
        self.received = 0
        """Bytes of all bodies, whole or not."""
        self.default = Answer()
        """Or a function from the Call to an Answer, which runs as soon as the call arrives."""
        self._script = deque()

    def script(self, *answers):
        """The next calls get these, in order; later ones get `default`."""
        self._script.extend(answers)

    def reset(self):
        """For the next test on the same gateway."""
        self.calls.clear()
        self._script.clear()
        self.default = Answer()

    async def __aenter__(self):
        server = web.Server(self._handle, auto_decompress=False, access_log=None)
        self._runner = web.ServerRunner(server, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=1024).start()
        self.port = self._runner.addresses[0][1]
        self.address = f"127.0.0.1:{self.port}"
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()

    async def _handle(self, request):
        try:
            pieces = []
            async for piece in request.content.iter_any():
                pieces.append(piece)
                self.received += len(piece)
            body = b"".join(pieces)
            call = Call(len(self.calls) + 1, request.method, request.raw_path, request.headers, body)
            self.calls.append(call)
            answer = self._script.popleft() if self._script else self.default
            answer = answer(call) if callable(answer) else answer
            if answer.gate:
                await answer.gate.wait()
            await asyncio.sleep(answer.delay)
            return await self._send(request, call, answer)
        except ConnectionError:
            # Envoy hung up, as it does when its client has.
            return web.Response()

    async def _send(self, request, call, answer):
        response = web.StreamResponse(status=answer.status)
        chunks = answer.chunks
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
