"""A loopback relay that can be cut as a network is: silently, with every socket left open."""

import asyncio
import contextlib


class Cable:
    def __init__(self, port):
        self._target = port
        self._intact = asyncio.Event()
        self._intact.set()
        self._writers = []

    def cut(self):
        self._intact.clear()

    def mend(self):
        """What was sent meanwhile arrives late, as TCP would deliver it."""
        self._intact.set()

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._relay, "127.0.0.1", 0)
        self.port = self._server.sockets[0].getsockname()[1]
        return self

    async def __aexit__(self, *_):
        self._server.close()
        for writer in self._writers:
            writer.close()
        self.mend()
        await asyncio.sleep(0.05)

    async def _relay(self, reader, writer):
        with contextlib.suppress(ConnectionError), contextlib.closing(writer):
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self._target)
            self._writers += [writer, far_writer]
            await asyncio.gather(self._copy(reader, far_writer), self._copy(far_reader, writer))

    async def _copy(self, reader, writer):
        with contextlib.suppress(ConnectionError), contextlib.closing(writer):
            while chunk := await reader.read(1 << 16):
                await self._intact.wait()
                writer.write(chunk)
                await writer.drain()
