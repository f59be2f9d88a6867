"""Two gateways on one Redis, in front of a backend with a fixed number of slots."""

import heapq
import random
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rig.backend import Answer, Call
from rig.gateway import ANY_PORTS, Up
from rig.processes import Launcher, cpu_seconds
from rig.servers import Server, Servers

POLICY = Path(__file__).with_name("policy.yaml")


def chat(words: int, seconds: tuple[float, float] = (0.25, 0.35)) -> dict[str, Any]:
    """The stand-in reads `seconds`. No two prompts begin alike, so a real server reuses none."""
    text = f"{random.random()}" + " river" * words
    messages = [{"role": "user", "content": text}]
    return {"messages": messages, "prompt": text, "max_tokens": 16, "ignore_eos": True, "seconds": seconds}


class Slots:
    """Serves calls in the order that they come, and reports each one's time as llama.cpp does."""

    def __init__(self, count: int) -> None:
        self._free_at, self.calls = [0.0] * count, 0

    def __call__(self, call: Call) -> Answer:
        asked, now = call.json, time.monotonic()
        seconds, prompt = random.uniform(*asked["seconds"]), len(asked["messages"][0]["content"].split())
        ends = max(now, heapq.heappop(self._free_at)) + seconds
        heapq.heappush(self._free_at, ends)
        self.calls += 1
        body = {
            "choices": [{"message": {"content": "A low dam."}, "finish_reason": "length"}],
            "usage": {"prompt_tokens": prompt, "completion_tokens": 16, "total_tokens": prompt + 16},
            "timings": {"prompt_ms": 0, "predicted_ms": 1000 * seconds},
        }
        return Answer(body, delay=ends - now)


@dataclass(frozen=True)
class Site:
    gateways: list[Up]
    redis: Server

    @classmethod
    async def start(cls, launcher: Launcher, backend: str, slots: int) -> "Site":
        redis, text = Servers(launcher).start("maxmemory 0"), POLICY.read_text().replace("SLOTS", str(slots))
        flags = (*ANY_PORTS, "--workers=1", f"--redis={redis.url}")
        gateways = [Up(launcher, launcher.write("policy.yaml", text), backend, *flags) for _ in range(2)]
        for gateway in gateways:
            await gateway.ready()
        return cls(gateways, redis)

    @property
    def addresses(self) -> list[str]:
        return [gateway.listen for gateway in self.gateways]

    def cpu_seconds(self) -> float:
        """Of the Envoys, the bridges and Redis together."""
        pids = [self.redis.process.popen.pid]
        pids += [pid for up in self.gateways for pid in (up.process.popen.pid, envoy_of(up))]
        return sum(map(cpu_seconds, pids))


def envoy_of(gateway: Up) -> int:
    return int(subprocess.check_output(["pgrep", "-P", str(gateway.process.popen.pid), "envoy"]))
