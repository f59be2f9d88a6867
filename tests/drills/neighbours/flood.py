"""Keeps connections busy with wrk, where Python would be slower than the gateway."""

import asyncio
import json
import signal
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from rig.waiting import eventually

from neighbours.site import PATIENCE, Site

SERIAL = "#" * 12
"""In a request, this becomes a new number each time, so that the gateway never sees the same bytes twice."""
SCRIPT = Path(__file__).with_name("flood.lua")
REPLIES = r"^http\.gateway\.downstream_rq_completed$"


@dataclass(frozen=True)
class Tally:
    served: int
    refused: int
    dropped: int
    """Connections that failed."""

    def __str__(self) -> str:
        return f"{self.served:,} served, {self.refused:,} refused, {self.dropped:,} connections dropped"


class Flood:
    """Runs for the length of an `async with` block, and until Envoy has sent `rounds` replies for each
    connection. The block begins once they are all open."""

    tally: Tally

    def __init__(self, site: Site, requests: Sequence[bytes], connections: int, rounds: int = 2) -> None:
        self._site, self._connections, self._rounds = site, connections, rounds
        self._file = site.launcher.new_file("requests")
        self._file.write_bytes(b"".join(b"%d\n%s" % (len(request), request) for request in requests))

    async def __aenter__(self) -> Self:
        opened = r"^http\.gateway\.downstream_cx_total$"
        goal = await self._site.total(opened) + self._connections
        self._replies = await self._site.total(REPLIES) + self._rounds * self._connections
        self._wrk = self._site.launcher.run(
            *("wrk", "--threads=1", f"--connections={self._connections}", f"--duration={2 * PATIENCE}s"),
            *(f"--script={SCRIPT}", f"http://{self._site.gateway.listen}", "--", self._file),
        )
        await self._until(opened, goal)
        return self

    async def __aexit__(self, failure: object, *_: object) -> None:
        try:
            if not failure:
                await self._until(REPLIES, self._replies)
        finally:
            self._wrk.popen.send_signal(signal.SIGINT)
        await asyncio.to_thread(self._wrk.popen.wait, PATIENCE)
        self.tally = Tally(**json.loads(self._wrk.log.splitlines()[-1]))

    async def _until(self, statistic: str, least: int) -> None:
        async def reached() -> bool:
            return await self._site.total(statistic) >= least

        await eventually(self._wrk.while_running(reached), PATIENCE, every=0.1)
