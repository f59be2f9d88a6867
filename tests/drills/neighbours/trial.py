"""One load beside the quiet tenant: what is watched meanwhile, and what must hold for every load."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from rig.bare import Reply
from rig.processes import CRASH

from neighbours.quiet import Quiet
from neighbours.site import Site

OUTAGE = "wasmcustom.ragweir.workers_in_outage"
HEAP = "overload.envoy.resource_monitors.fixed_heap.pressure"
VM_MIB, LARGEST_VM_MIB = r"^wasmcustom\.ragweir\.vm_mib$", 768
LEAST_REPLIES = 24
SHEDS_FROM = 70
"""Percent of Envoy's memory cap. From there on it ends streams, whoever they belong to."""
OPEN_FILES = 12_000
"""For the most connections that a load opens."""


Run = Callable[["Trial"], Awaitable[None]]


@dataclass(frozen=True)
class Load:
    name: str
    title: str
    run: Run
    connections: int
    policy: Mapping[str, object] = field(default_factory=dict)
    """Changes to the usual one."""
    redis: Mapping[str, str] = field(default_factory=dict)
    """Settings that Redis has before the gateway starts."""
    round_trip: float = 0
    """Seconds to Redis and back."""
    seconds: float = 3
    """The least that it lasts. Its short form ends as soon as the counts are in."""
    flags: Sequence[str] = ()
    """For `ragweir up`. In each, `{}` stands for the backend's address."""
    has_outage: bool = False
    """It takes Redis away itself."""


class Trial:
    def __init__(self, load: Load, site: Site, short: bool = False) -> None:
        self.load, self.site, self.short = load, site, short
        self.quiet = Quiet(site)
        self.figures: list[str] = []
        self.broken: list[str] = []
        self.outage_peak = 0
        self.heap_peak = 0
        """Percent of the cap in Envoy's config, or 0 if that has none."""

    async def run(self) -> None:
        if self.site.relay:
            self.site.relay.round_trip = 0
        await self.quiet.stock(60 if self.short else 400)
        if self.site.relay:
            self.site.relay.round_trip = self.load.round_trip
        await self.load.run(self)
        quiet, log = self.quiet, self.site.gateway.process.log
        lost = Counter((s.status, s.cache_status) for s in quiet.samples if not s.is_hit)
        self.expect(not lost, f"the quiet tenant loses no hit (it got {dict(lost)})")
        self.expect(quiet.hits("redis") > 0, "the quiet tenant has hits from Redis")
        self.expect(quiet.calls == 0, "the quiet tenant makes no backend call")
        # The gauge is only sampled, and single requests can be treated as in an outage without it.
        bypassed = await self.site.total(r"^wasmcustom\.ragweir\..*\.reason\.outage$")
        had_outage = bool(self.outage_peak or bypassed or "outage began" in log)
        self.expect(had_outage == self.load.has_outage, "there is an outage only if Redis is away")
        self.expect(self.heap_peak < SHEDS_FROM, "one tenant sets off none of Envoy's overload actions")
        vm_mib = await self.site.total(VM_MIB)
        self.note(f"the VM has {vm_mib} MiB")
        self.expect(0 < vm_mib < LARGEST_VM_MIB, f"the VM stays under {LARGEST_VM_MIB} MiB")
        self.expect(not CRASH.search(log), "nothing crashes")

    @asynccontextmanager
    async def beside(self) -> AsyncIterator[None]:
        """The quiet tenant asks throughout this block, which a load enters once it is under way."""
        watching = asyncio.create_task(self._watch_gauges())
        try:
            async with self.quiet.asking():
                enough = asyncio.gather(self.quiet.asks(LEAST_REPLIES), asyncio.sleep(self.seconds))
                try:
                    yield
                    await enough
                finally:
                    enough.cancel()
        finally:
            watching.cancel()

    @property
    def seconds(self) -> float:
        return 0 if self.short else self.load.seconds

    async def _watch_gauges(self) -> None:
        while True:
            gauges = await self.site.statistics(f"^({OUTAGE}|{HEAP})$")
            self.outage_peak = max(self.outage_peak, int(gauges.get(OUTAGE, 0)))
            self.heap_peak = max(self.heap_peak, int(gauges.get(HEAP, 0)))
            await asyncio.sleep(0.2)

    def note(self, figure: str) -> None:
        self.figures.append(figure)

    def expect(self, holds: bool, promise: str) -> None:
        if not holds:
            self.broken.append(promise)

    def expect_shed(self, replies: Sequence[Reply]) -> None:
        def is_shed(reply: Reply) -> bool:
            return reply.status == 503 and b'"overloaded"' in reply.body and b"retry-after: " in reply.head

        promise = "what is past a tenant's share gets a 503 with the code `overloaded` and Retry-After"
        self.expect(bool(replies) and all(map(is_shed, replies)), promise)
