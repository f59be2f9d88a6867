"""What it costs to keep and to read 90 days of usage, for few tenants and for many."""

import datetime
import hashlib
import json
import statistics
import struct
import time
from dataclasses import dataclass

import redis
from demo import expect, post
from rig import ROOT
from rig.gateway import ANY_PORTS, Bridge, Up, sample_backend
from rig.processes import Launcher, scratch_launcher
from rig.servers import Servers
from rig.waiting import WITHOUT_PROXY, fetch, until

FEW, MANY, DAYS, ROUNDS = 100, 10_000, 90, 201
MODELS = ["gpt-4o-mini-2024-07-18", "text-embedding-3-small"]
TODAY = datetime.datetime.now(datetime.UTC).date()
FIRST_DAY = TODAY - datetime.timedelta(days=DAYS - 1)


def owner(tenant: str) -> str:
    fields = (struct.pack("<Q", len(field)) + field for field in (b"tenant", tenant.encode()))
    return hashlib.sha256(b"".join(fields)).hexdigest()[:32]


def real_row(launcher: Launcher) -> bytes:
    """A day's counts as a bridge writes them, after some misses and hits."""
    server = Servers(launcher).start()
    flags = (*ANY_PORTS, "--workers=1", "--api-key=acme=acme-demo-key", "--redis", server.url)
    up = Up(launcher, ROOT / "envoy/api-key.policy.yaml", sample_backend(launcher), *flags)
    up.wait()
    for number in range(8):
        post(up.listen, "/v1/ask", "acme-demo-key", {"question": f"Refunds {number // 2}?"})
    until("all are counted", lambda: '"requests":8' in fetch(f"http://{up.admin}/v1/usage"))
    fields: dict[bytes, bytes] = server.client.hgetall(f"ragweir:usage:{{{owner('acme')}}}:{TODAY:%Y-%m}")  # type: ignore[assignment]
    return fields[f"{TODAY:%d} ask ".encode()]


@dataclass(frozen=True)
class Books:
    bridge: Bridge
    client: redis.Redis
    rows: int
    bytes_a_row: float

    @classmethod
    def filled(cls, launcher: Launcher, tenants: int, row: bytes) -> "Books":
        server = Servers(launcher).start("maxmemory 0")
        server.wait()
        before = int(server.fields("INFO", "memory")["used_memory"])
        months: dict[tuple[int, int], dict[str, bytes]] = {}
        for day in (FIRST_DAY + datetime.timedelta(days=number) for number in range(DAYS)):
            fields = months.setdefault((day.year, day.month), {"models": b"2"})
            fields |= {f"model {model}": b"1" for model in MODELS}
            fields |= {f"{day:%d} chat {model}": row for model in MODELS}
        for tenant in (f"tenant-{number}" for number in range(tenants)):
            with server.client.pipeline(transaction=False) as batch:
                for (year, month), fields in months.items():
                    batch.hset(f"ragweir:usage:{{{owner(tenant)}}}:{year}-{month:02}", mapping=fields)  # type: ignore[arg-type]
                    batch.zadd(f"ragweir:usage:{{all}}:tenants:{year}-{month:02}", {tenant: 0})
                    batch.zadd("ragweir:usage:{all}:months", {str(number := year * 12 + month - 1): number})
                batch.execute()
        rows, used = tenants * DAYS * len(MODELS), int(server.fields("INFO", "memory")["used_memory"])
        bridge = Bridge(launcher, server.url)
        bridge.wait()
        return cls(bridge, server.client, rows, (used - before) / rows)

    def time_a_month(self, number: int) -> float:
        last = TODAY.replace(day=1) - datetime.timedelta(days=1)
        began = time.perf_counter()
        page = fetch(f"http://{self.bridge.admin}/v1/usage?tenant=tenant-{number % FEW}&to={last}")
        took = time.perf_counter() - began
        expect(len(json.loads(page)["rows"]) == last.day * len(MODELS), "a whole month")
        return took

    def export(self) -> str:
        began = time.monotonic()
        with WITHOUT_PROXY.open(f"http://{self.bridge.admin}/v1/usage?format=csv&from={FIRST_DAY}") as reply:
            expect(sum(1 for _ in reply) == self.rows + 1, "every row")
        peak = self.bridge.process.peak_resident_mib()
        return (
            f"{self.rows:,} rows in {time.monotonic() - began:.1f} s, with the bridge at most {peak:.1f} MiB"
        )


def main() -> None:
    with scratch_launcher() as launcher:
        row = real_row(launcher)
        few, many = (Books.filled(launcher, tenants, row) for tenants in (FEW, MANY))
        times = [(few.time_a_month(number), many.time_a_month(number)) for number in range(ROUNDS)]
        among_few, among_many = (1000 * statistics.median(column) for column in zip(*times, strict=True))
        print(f"A tenant's month: {among_few:.2f} ms among {FEW}, {among_many:.2f} ms among {MANY:,}")
        print(
            f"The ratio is {among_many / among_few:.2f}. Redis takes {many.bytes_a_row:.0f} bytes for a row."
        )
        print(f"The export of {FEW}: {few.export()}\nThe export of {MANY:,}: {many.export()}")


if __name__ == "__main__":
    main()
