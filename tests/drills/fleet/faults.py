"""The drill's faults. Each strikes, yields once service could be whole again, and then tidies up."""

import random
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Generic, Protocol, TypeVar

from rig.processes import Process
from rig.servers import Server
from rig.topologies import SLOTS, Cluster, Sentinel, Topology

from fleet.gateways import Gateway
from fleet.history import HUNG_AFTER, History, Period

# A request that only waits for the fault to end must count as hung.
OUTAGE = HUNG_AFTER + 1
BRIEFLY = 2
LOG = "ragweir:log"

T = TypeVar("T", bound=Topology, covariant=True)


@dataclass(frozen=True)
class Fleet(Generic[T]):
    redis: T
    gateways: list[Gateway]
    history: History


class Stop(Protocol):
    def __call__(self, process: Process) -> Callable[[], None]:
        """Returns what undoes it."""


def kill(process: Process) -> Callable[[], None]:
    process.kill()
    return process.start


def freeze(process: Process) -> Callable[[], None]:
    process.freeze()
    return process.thaw


@contextmanager
def noted(periods: list[Period]) -> Iterator[None]:
    periods.append(period := Period(time.monotonic()))
    yield
    period.end = time.monotonic()


def stop_for(seconds: float, stop: Stop, processes: Sequence[Process]) -> None:
    undoings = [stop(process) for process in processes]
    time.sleep(seconds)
    for undo in undoings:
        undo()


def nothing(fleet: Fleet[Topology]) -> Iterator[None]:
    time.sleep(BRIEFLY)
    yield


def stop_envoy(stop: Stop, fleet: Fleet[Topology]) -> Iterator[None]:
    with noted(fleet.history.down[0]):
        stop_for(OUTAGE, stop, [fleet.gateways[0].envoy.process])
        fleet.gateways[0].envoy.wait()
    yield


def stop_bridge(stop: Stop, fleet: Fleet[Topology]) -> Iterator[None]:
    stop_for(OUTAGE, stop, [fleet.gateways[0].bridge.process])
    yield


def cut_envoy_off(fleet: Fleet[Topology]) -> Iterator[None]:
    fleet.gateways[1].relay.cut()
    time.sleep(OUTAGE)
    fleet.gateways[1].relay.mend()
    yield


def stop_redis(stop: Stop, fleet: Fleet[Topology]) -> Iterator[None]:
    stop_for(OUTAGE, stop, [node.process for node in fleet.redis.nodes])
    yield


def do_without(stop: Stop, server: Server) -> Iterator[None]:
    undo = stop(server.process)
    time.sleep(BRIEFLY)
    yield
    undo()


def stop_replica(stop: Stop, fleet: Fleet[Topology]) -> Iterator[None]:
    return do_without(stop, fleet.redis.replicas()[0])


def stop_sentinel(stop: Stop, fleet: Fleet[Sentinel]) -> Iterator[None]:
    return do_without(stop, fleet.redis.sentinels[0])


def stop_primary(stop: Stop, fleet: Fleet[Sentinel]) -> Iterator[None]:
    old = fleet.redis.primary()
    undo = stop(old.process)
    fleet.redis.await_successor(old)
    yield
    undo()


def cut_primary_off(fleet: Fleet[Sentinel]) -> Iterator[None]:
    old = fleet.redis.primary()
    assert old.relay
    old.relay.cut()
    fleet.redis.await_successor(old)
    yield
    old.relay.mend()


def switch_primary(fleet: Fleet[Sentinel]) -> Iterator[None]:
    with noted(fleet.history.deposed):
        fleet.redis.fail_over()
        yield
        fleet.redis.settle()


def stop_shard(stop: Stop, holds_log: bool, fleet: Fleet[Cluster]) -> Iterator[None]:
    cluster = fleet.redis
    old = cluster.owner((cluster.slot(LOG) + (0 if holds_log else SLOTS // 2)) % SLOTS)
    replica = cluster.replica_of(old)
    undo = stop(old.process)
    cluster.await_promotion(replica)
    yield
    undo()


def switch_shard(fleet: Fleet[Cluster]) -> Iterator[None]:
    replica = fleet.redis.replica_of(fleet.redis.owner(fleet.redis.slot(LOG)))
    replica.ask("CLUSTER", "FAILOVER")
    fleet.redis.await_promotion(replica)
    yield


def reshard(fleet: Fleet[Cluster]) -> Iterator[None]:
    """Moves the slots of the log and of up to 50 other keys in use."""
    cluster = fleet.redis
    source = cluster.owner(cluster.slot(LOG))
    target = next(node for node in cluster.primaries() if node != source)
    keys = [LOG, *(key.decode() for key in source.ask("KEYS", "ragweir:*")[:50])]
    for slot in {cluster.slot(key) for key in keys}:
        cluster.begin_move(slot, source, target)
        time.sleep(0.05)
        cluster.end_move(slot, source, target)
    yield


def repeat_on_primaries(command: Sequence[str], fleet: Fleet[Topology]) -> Iterator[None]:
    for _ in range(5):
        time.sleep(BRIEFLY / 5)
        for primary in fleet.redis.primaries():
            primary.ask(*command)
    yield


def fill_memory(policy: str, fleet: Fleet[Sentinel]) -> Iterator[None]:
    """Another user of the same Redis takes all its memory."""
    primary = fleet.redis.primary()
    before = primary.ask("CONFIG", "GET", "maxmemory", "maxmemory-policy")
    limit = int(primary.fields("INFO", "memory")["used_memory"]) + (1 << 20)
    primary.ask("CONFIG", "SET", "maxmemory", limit, "maxmemory-policy", policy)
    primary.ask("SETRANGE", "ballast", 2 * limit, "x")
    time.sleep(2 * BRIEFLY)
    stats = primary.fields("INFO", "stats", "errorstats")
    assert "errorstat_OOM" in stats or int(stats["evicted_keys"]), "Redis neither refused nor evicted"
    primary.ask("DEL", "ballast")
    primary.ask("CONFIG", "SET", *before)
    primary.ask("CONFIG", "RESETSTAT")
    yield


def damage(fleet: Fleet[Sentinel]) -> Iterator[None]:
    """Changes a byte of each entry and bucket, cuts it short, swaps it for another's, or changes its type."""
    primary = fleet.redis.primary()
    for _ in range(3):
        time.sleep(BRIEFLY / 3)
        keys = primary.ask("KEYS", "ragweir:entry:*") + primary.ask("KEYS", "ragweir:bucket:*")
        values = {key: value for key, value in zip(keys, primary.ask("MGET", *keys), strict=True) if value}
        for key, value in values.items():
            at, another = random.randrange(len(value)), random.choice(list(values.values()))
            changed = value[:at] + bytes([value[at] ^ 1]) + value[at + 1 :]
            if damaged := random.choice([changed, value[:at], another, None]):
                primary.ask("SET", key, damaged, "EX", 60)
            else:
                primary.ask("EVAL", "redis.call('DEL', KEYS[1]) redis.call('LPUSH', KEYS[1], 1)", 1, key)
    yield


UNDER_SENTINEL: dict[str, Callable[[Fleet[Sentinel]], Iterator[None]]] = {
    "no fault": nothing,
    "kill an Envoy": partial(stop_envoy, kill),
    "freeze an Envoy": partial(stop_envoy, freeze),
    "kill a bridge": partial(stop_bridge, kill),
    "freeze a bridge": partial(stop_bridge, freeze),
    "cut an Envoy off": cut_envoy_off,
    "flush scripts": partial(repeat_on_primaries, ["SCRIPT", "FLUSH"]),
    "flush all": partial(repeat_on_primaries, ["FLUSHALL"]),
    "damage entries": damage,
    "fill maxmemory, noeviction": partial(fill_memory, "noeviction"),
    "fill maxmemory, allkeys-lru": partial(fill_memory, "allkeys-lru"),
    "kill the replica": partial(stop_replica, kill),
    "fail over on request": switch_primary,
    "kill the primary": partial(stop_primary, kill),
    "freeze the primary": partial(stop_primary, freeze),
    "cut the primary off": cut_primary_off,
    "kill primary and replica": partial(stop_redis, kill),
    "freeze primary and replica": partial(stop_redis, freeze),
    "kill a Sentinel": partial(stop_sentinel, kill),
    # Last, since a Sentinel distrusts itself for 30 s after it was frozen.
    "freeze a Sentinel": partial(stop_sentinel, freeze),
}

IN_A_CLUSTER: dict[str, Callable[[Fleet[Cluster]], Iterator[None]]] = {
    "no fault": nothing,
    "flush scripts": partial(repeat_on_primaries, ["SCRIPT", "FLUSH"]),
    "fail over on request": switch_shard,
    "kill the log's primary": partial(stop_shard, kill, True),
    "kill another primary": partial(stop_shard, kill, False),
    "freeze the log's primary": partial(stop_shard, freeze, True),
    "freeze another primary": partial(stop_shard, freeze, False),
    "freeze a replica": partial(stop_replica, freeze),
    "reshard": reshard,
}
