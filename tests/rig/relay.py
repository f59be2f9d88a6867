"""A stretch of network that can be cut, or made long or narrow."""

import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from queue import SimpleQueue
from typing import Self

from rig.processes import free_port

PIECE = 1 << 16


class Relay:
    """Leads from its own loopback port to `target`. While it is cut, connections stay open and nothing
    arrives. What was sent meanwhile arrives when it is mended, as TCP's retransmissions would."""

    def __init__(self, target: int) -> None:
        self.port, self._target = free_port(), target
        self.address = f"127.0.0.1:{self.port}"
        self.translate: Callable[[bytes], bytes] = bytes
        """Rewrites what is sent to the target, on connections that begin later."""
        self.round_trip = 0.0
        """Seconds, of which each direction takes half."""
        self.bytes_a_second: float | None = None
        """For each direction of each connection."""
        self._whole = threading.Event()
        self._whole.set()
        self._listener = socket.create_server(("127.0.0.1", self.port))
        threading.Thread(target=self._accept, daemon=True).start()

    @property
    def is_whole(self) -> bool:
        return self._whole.is_set()

    def cut(self) -> None:
        self._whole.clear()

    def mend(self) -> None:
        self._whole.set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.mend()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                threading.Thread(target=self._join, args=[near], daemon=True).start()

    def _join(self, near: socket.socket) -> None:
        self._whole.wait()
        with suppress(OSError), near, socket.create_connection(("127.0.0.1", self._target)) as far:
            back = threading.Thread(target=self._carry, args=[far, near], daemon=True)
            back.start()
            self._carry(near, far, self.translate)
            back.join()

    def _carry(
        self, source: socket.socket, sink: socket.socket, translate: Callable[[bytes], bytes] = bytes
    ) -> None:
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            for data in self._arrivals(source):
                self._whole.wait()
                sink.sendall(translate(data))
                if rate := self.bytes_a_second:
                    time.sleep(len(data) / rate)
        self._whole.wait()
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    def _arrivals(self, source: socket.socket) -> Iterator[bytes]:
        """Once there is a delay, a thread reads ahead, so that the delays of two pieces do not add up."""
        while (data := source.recv(PIECE)) and not self.round_trip:
            yield data
        if not data:
            return
        under_way: SimpleQueue[tuple[float, bytes]] = SimpleQueue()

        def read_ahead(piece: bytes) -> None:
            with suppress(OSError):
                while piece:
                    under_way.put((time.monotonic() + self.round_trip / 2, piece))
                    piece = source.recv(PIECE)
            under_way.put((0, b""))

        threading.Thread(target=read_ahead, args=[data], daemon=True).start()
        for due, piece in iter(under_way.get, (0, b"")):
            time.sleep(max(0, due - time.monotonic()))
            yield piece
