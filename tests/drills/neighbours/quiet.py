"""The quiet tenant: it asks only what is cached already, and notes what it gets."""

import asyncio
import statistics
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from rig import ROOT
from rig.processes import environment
from rig.waiting import eventually

from neighbours import asker
from neighbours.site import PATIENCE, Site


@dataclass(frozen=True)
class Sample:
    seconds: float
    status: int
    """0 if the connection broke."""
    cache_status: str

    @property
    def is_hit(self) -> bool:
        return self.status == 200 and "; hit; " in self.cache_status


class Quiet:
    def __init__(self, site: Site) -> None:
        self._site, self._tenant = site, site.tenants.new("quiet")
        self._stock = self._stocking_calls = 0
        self.samples: list[Sample] = []

    async def stock(self, count: int) -> None:
        questions = [asker.question(self._tenant, number) for number in range(count)]
        await self._site.stock(questions)

        async def favourites_hit() -> bool:
            return all(reply.is_fresh_hit for reply in await self._site.ask(questions[: asker.FAVOURITES]))

        await eventually(favourites_hit, PATIENCE)
        self._stock, self._stocking_calls = count, self._site.tenants.calls[self._tenant]

    @asynccontextmanager
    async def asking(self) -> AsyncIterator[None]:
        process = await asyncio.create_subprocess_exec(
            *(
                sys.executable,
                "-m",
                asker.__name__,
                self._site.gateway.listen,
                self._tenant,
                str(self._stock),
            ),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            env=environment({"PYTHONPATH": f"{ROOT}/tests:{ROOT}/tests/drills"}),
        )
        assert process.stdin
        assert process.stdout
        reading = asyncio.create_task(self._read(process.stdout))
        try:
            await self.asks(1)
            yield
            process.stdin.close()
            await asyncio.wait_for(reading, PATIENCE)
        except BaseException:
            if process.returncode is None:
                process.kill()
            raise
        finally:
            await process.wait()
        assert process.returncode == 0, "the quiet tenant's client failed"

    async def asks(self, more: int) -> None:
        """Waits for that many more replies."""
        goal = len(self.samples) + more
        await eventually(lambda: len(self.samples) >= goal, PATIENCE)

    async def _read(self, lines: asyncio.StreamReader) -> None:
        async for line in lines:
            seconds, status, cache_status = line.decode().rstrip("\n").split(" ", 2)
            self.samples.append(Sample(float(seconds), int(status), cache_status))

    @property
    def calls(self) -> int:
        return self._site.tenants.calls[self._tenant] - self._stocking_calls

    def hits(self, source: str = "") -> int:
        return sum(sample.is_hit and f"detail={source}" in sample.cache_status for sample in self.samples)

    def percentile(self, percent: int) -> float:
        times = (sample.seconds for sample in self.samples)
        return statistics.quantiles(times, n=100, method="inclusive")[percent - 1]
