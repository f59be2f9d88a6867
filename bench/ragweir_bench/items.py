"""`make bench BENCH=items`: what cached batches of embeddings cost in time, memory and Redis."""

import asyncio
import base64
import json
import random
import signal
import statistics
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass

from rig import ROOT
from rig.backend import Answer, Backend, Call
from rig.bare import Reply, connect, request
from rig.envoy import Envoy, envoy_config, listen_anywhere
from rig.gateway import Bridge
from rig.processes import Launcher, Process, free_port, scratch_launcher
from rig.servers import Server, Servers

POLICY = ROOT / "tests/drills/real_programs/reindex.policy.yaml"
KEY, ROUNDS = "sk-bench", 5


def embed(call: Call) -> Answer:
    """Every input gets the same vector, whose numbers have nine decimals."""
    if not call.body:
        return Answer(status=404)
    asked, dice = call.json, random.Random(1)
    size = asked["dimensions"]
    vector = json.dumps([round(dice.gauss(0, 0.02), 9) for _ in range(size)], separators=(",", ":"))
    if asked.get("encoding_format") == "base64":
        vector = json.dumps(base64.b64encode(dice.randbytes(4 * size)).decode())
    data = ",".join(
        f'{{"object":"embedding","index":{n},"embedding":{vector}}}' for n in range(len(asked["input"]))
    )
    usage = json.dumps(dict.fromkeys(["prompt_tokens", "total_tokens"], 200 * len(asked["input"])))
    return Answer(f'{{"object":"list","data":[{data}],"model":"m","usage":{usage}}}'.encode())


def batch(numbers: range, dimensions: int, encoding: str, tenant: str = "acme") -> bytes:
    texts = [f"Chunk {number}. " + "A weir is a low dam across a river. " * 28 for number in numbers]
    body = {
        "model": "text-embedding-3-large",
        "input": texts,
        "dimensions": dimensions,
        "encoding_format": encoding,
    }
    return request("/v1/embeddings", body, tenant, {"authorization": f"Bearer {KEY}"})


@dataclass(frozen=True)
class Cache:
    address: str
    redis: Server
    parts: Sequence[Process]

    @classmethod
    async def ragweir(cls, launcher: Launcher, backend: str) -> "Cache":
        redis = Servers(launcher).start("maxmemory 0")
        bridge = Bridge(launcher, redis.url)
        config = envoy_config(POLICY, "--backend", backend, "--bridge", bridge.listen, "--workers=1")
        address, envoy = listen_anywhere(config), Envoy(launcher, config)
        await asyncio.gather(bridge.ready(), envoy.ready())
        return cls(address, redis, [envoy.process, bridge.process, redis.process])

    @classmethod
    async def litellm(cls, launcher: Launcher, backend: str) -> "Cache":
        redis, port = Servers(launcher).start("maxmemory 0"), free_port()
        model = {"model": "openai/text-embedding-3-large", "api_base": f"http://{backend}/v1", "api_key": KEY}
        cache = {"type": "redis", "host": "127.0.0.1", "port": redis.port, "ttl": 86400}
        settings = {
            "model_list": [{"model_name": "text-embedding-3-large", "litellm_params": model}],
            "litellm_settings": {"cache": True, "cache_params": cache, "telemetry": False},
            "general_settings": {"master_key": KEY},
        }
        flags = [
            "--config",
            launcher.write("litellm.yaml", json.dumps(settings)),
            "--host",
            "127.0.0.1",
            "--port",
            port,
        ]
        env = {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_MODE": "PRODUCTION", "LITELLM_LOG": "ERROR"}
        proxy = launcher.run("litellm", *flags, env=env, stop_with=signal.SIGKILL)
        await asyncio.to_thread(proxy.await_page, f"http://127.0.0.1:{port}/health/liveliness", 180)
        return cls(f"127.0.0.1:{port}", redis, [proxy, redis.process])

    async def ask(self, asked: bytes) -> Reply:
        [connection] = await connect([self.address], 1)
        reply = await connection.ask(asked)
        connection.hang_up()
        assert reply.is_ok, reply.head + reply.body[:300]
        return reply

    async def fill(self, asked: bytes, count: int) -> float:
        """Returns Redis's bytes for each new vector."""
        keys, used = self.redis.ask("DBSIZE"), self.used_bytes()
        await self.ask(asked)
        async with asyncio.timeout(60):
            while self.redis.ask("DBSIZE") < keys + count:
                await asyncio.sleep(0.1)
        await asyncio.sleep(0.3)
        return (self.used_bytes() - used) / count

    def used_bytes(self) -> int:
        return sum(self.redis.ask("MEMORY", "USAGE", key) or 0 for key in self.redis.ask("KEYS", "*"))

    async def cpu_for(self, asked: bytes, seconds: float) -> float:
        """Seconds of all its processes for one such request."""
        count, before, end = 0, sum(part.cpu_seconds() for part in self.parts), time.monotonic() + seconds
        while time.monotonic() < end:
            await self.ask(asked)
            count += 1
        return (sum(part.cpu_seconds() for part in self.parts) - before) / count


async def beside_litellm(launcher: Launcher, backend: Backend) -> bool:
    caches = await asyncio.gather(
        Cache.ragweir(launcher, backend.address), Cache.litellm(launcher, backend.address)
    )
    ratios = []
    for encoding in "base64", "float":
        asked = batch(range(64), 1536, encoding)
        for cache in caches:
            await cache.fill(asked, 64)
        received = backend.received
        rounds = [[64 / await cache.cpu_for(asked, 2) for cache in caches] for _ in range(ROUNDS)]
        assert backend.received == received, "a cached batch reached the backend"
        ours, theirs = (statistics.median(column) for column in zip(*rounds, strict=True))
        ratios.append(statistics.median(one / other for one, other in rounds))
        print(f"{encoding} items a CPU second: {ours:,.0f}; LiteLLM {theirs:,.0f}; ratio {ratios[-1]:.1f}")
    for size in 384, 1536, 3072:
        each = [await caches[0].fill(batch(range(100, 300), size, kind), 200) for kind in ("base64", "float")]
        print(
            f"Redis's bytes for {size} dimensions: {each[0]:,.0f} in base64, {each[1]:,.0f} as floats",
            flush=True,
        )
    return min(ratios) >= 10


async def large_batch(launcher: Launcher, backend: Backend, count: int) -> tuple[float, float]:
    """Seconds for a hit, and the MiB that Envoy and the bridge have grown by at most, on a new gateway."""
    cache, small = await Cache.ragweir(launcher, backend.address), batch(range(1), 384, "base64", "quiet")
    await cache.fill(small, 1)
    before = sum(part.reset_peak_mib() for part in cache.parts[:2])
    asked, partial = (batch(range(first, first + count), 3072, "float") for first in (0, count // 20))
    quiet, times = list[float](), list[float]()

    async def ask_quietly() -> None:
        while True:
            began = time.monotonic()
            assert (await cache.ask(small)).is_fresh_hit
            quiet.append(1000 * (time.monotonic() - began))
            await asyncio.sleep(0.01)

    await cache.fill(asked, count)
    neighbour = asyncio.create_task(ask_quietly())
    assert "partial" in (await cache.ask(partial)).cache_status
    for _ in range(ROUNDS):
        # A large reply counts against its tenant for a while.
        await asyncio.sleep(1)
        began = time.monotonic()
        assert (reply := await cache.ask(asked)).is_fresh_hit
        times.append(time.monotonic() - began)
    assert not neighbour.done()
    neighbour.cancel()
    grown = sum(part.peak_resident_mib() for part in cache.parts[:2]) - before
    print(
        f"{count:,} vectors, {len(reply.body) / 1e6:.0f} MB:"
        f" a hit takes {statistics.median(times):.3f} s, memory grew by {grown:.0f} MiB;"
        f" another tenant's hits took {statistics.median(quiet):.1f} ms, and at most {max(quiet):.0f} ms"
    )
    return statistics.median(times), grown


async def main() -> bool:
    async with Backend(embed, keeps_calls=False) as backend:
        with scratch_launcher() as launcher:
            is_quick = await beside_litellm(launcher, backend)
        with scratch_launcher() as launcher:
            few, many = [await large_batch(launcher, backend, count) for count in (205, 2048)]
    time_ratio, memory_ratio = (large / small for small, large in zip(few, many, strict=True))
    print(
        f"Ten times the batch takes {time_ratio:.1f} times the time and {memory_ratio:.1f} times the memory"
    )
    return is_quick and max(time_ratio, memory_ratio) <= 12


if __name__ == "__main__":
    sys.exit(0 if asyncio.run(main()) else "a target was missed")
