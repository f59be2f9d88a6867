"""Redis alone, under Sentinel and as a Cluster, ready for use when its constructor returns."""

from collections.abc import Iterable
from urllib.parse import urlencode

from rig.processes import free_port
from rig.servers import Server, Servers, until

MASTER = "ragweir"
SLOTS = 16384
# How long a node may be silent before it counts as failed. Redis's defaults are 15 and 30 s.
PATIENCE_MS = 2000


class Topology:
    url: str
    nodes: list[Server]
    """Those that hold data."""

    def primaries(self) -> list[Server]:
        return [node for node in self.nodes if node.reachable and node.ask("ROLE")[0] == b"master"]

    def replicas(self) -> list[Server]:
        return [node for node in self.nodes if node.reachable and node.ask("ROLE")[0] == b"slave"]

    def is_whole(self) -> bool:
        return all(node.ask("PING") for node in self.nodes)

    def settle(self) -> None:
        until("Redis is whole, and could fail over", self.is_whole)

    def _in_step(self, replicas: int) -> bool:
        links = [node.fields("INFO", "replication").get("master_link_status") for node in self.nodes]
        return links.count("up") == replicas


class Single(Topology):
    def __init__(self, servers: Servers) -> None:
        self.nodes = [servers.start()]
        self.url = self.nodes[0].url
        self.settle()


class Sentinel(Topology):
    """A primary, a replica and three Sentinels. With `relayed`, each data node can be cut off."""

    def __init__(self, servers: Servers, relayed: bool = False) -> None:
        primary = servers.start(relayed=relayed)
        primary.wait()
        self.nodes = [primary, servers.start(f"replicaof 127.0.0.1 {primary.port}", relayed=relayed)]
        settings = [
            f"sentinel monitor {MASTER} 127.0.0.1 {primary.port} 2",
            f"sentinel down-after-milliseconds {MASTER} {PATIENCE_MS}",
            f"sentinel failover-timeout {MASTER} {PATIENCE_MS}",
        ]
        query = {"master": MASTER}
        if security := servers.security:
            settings.append(f"sentinel auth-pass {MASTER} {security.operator_password}")
            query |= {"sentinel_username": "ragweir", "sentinel_password": security.sentinel_password}
        self.sentinels = [servers.start(*settings, sentinel=True) for _ in range(3)]
        self.url = ",".join(sentinel.url for sentinel in self.sentinels) + "?" + urlencode(query)
        self.settle()

    def settle(self) -> None:
        for sentinel in self.sentinels:
            sentinel.wait()
            # By default they take 10 s to notice a replica.
            sentinel.ask("SENTINEL", "DEBUG", "INFO-PERIOD", 300, "PUBLISH-PERIOD", 300)
        super().settle()

    def is_whole(self) -> bool:
        def is_content(sentinel: Server) -> bool:
            primary = named(sentinel.ask("SENTINEL", "MASTER", MASTER))
            replicas = [named(reply) for reply in sentinel.ask("SENTINEL", "REPLICAS", MASTER)]
            states = [(replica["flags"], replica["master-link-status"]) for replica in replicas]
            return (primary["flags"], primary["num-other-sentinels"], states) == (
                "master",
                "2",
                [("slave", "ok")],
            )

        return self._in_step(replicas=1) and all(map(is_content, self.sentinels))

    def primary(self) -> Server:
        """As the first Sentinel that runs has it."""
        sentinel = next(sentinel for sentinel in self.sentinels if sentinel.reachable)
        port = int(named(sentinel.ask("SENTINEL", "MASTER", MASTER))["port"])
        return next(node for node in self.nodes if node.port == port)

    def await_successor(self, old: Server) -> None:
        until("the Sentinels name another primary", lambda: self.primary() != old)

    def fail_over(self) -> None:
        old = self.primary()
        until("a Sentinel starts a failover", lambda: self.sentinels[0].ask("SENTINEL", "FAILOVER", MASTER))
        self.await_successor(old)


class Cluster(Topology):
    """Three shards, each with a replica if `replicated`."""

    def __init__(self, servers: Servers, replicated: bool = True) -> None:
        buses = [free_port() for _ in range(6 if replicated else 3)]
        settings = ["cluster-enabled yes", f"cluster-node-timeout {PATIENCE_MS}"]
        self.nodes = [
            servers.start(*settings, f"cluster-port {bus}", f"cluster-config-file nodes-{bus}.conf")
            for bus in buses
        ]
        self.url = ",".join(node.url for node in self.nodes[:3])
        for number, node in enumerate(self.nodes):
            node.wait()
            node.ask("CLUSTER", "SET-CONFIG-EPOCH", number + 1)
            if number < 3:
                node.ask("CLUSTER", "ADDSLOTSRANGE", SLOTS * number // 3, SLOTS * (number + 1) // 3 - 1)
            for earlier, bus in zip(self.nodes[:number], buses, strict=False):
                node.ask("CLUSTER", "MEET", "127.0.0.1", earlier.port, bus)
        for replica, primary in zip(self.nodes[3:], self.nodes, strict=False):
            follow(replica, primary)
        self.settle()

    def is_up(self) -> bool:
        nodes = [node for node in self.nodes if node.reachable]
        return all(node.fields("CLUSTER", "INFO")["cluster_state"] == "ok" for node in nodes)

    def is_whole(self) -> bool:
        replicas = len(self.nodes) - 3
        views = [node.ask("CLUSTER", "NODES") for node in self.nodes]
        agreed = all(view.count(b"slave") == replicas and b"fail" not in view for view in views)
        return agreed and self.is_up() and self._in_step(replicas)

    def slot(self, key: str) -> int:
        return int(next(node for node in self.nodes if node.reachable).ask("CLUSTER", "KEYSLOT", key))

    def owner(self, slot: int) -> Server:
        ranges = next(node for node in self.nodes if node.reachable).ask("CLUSTER", "SLOTS")
        port = next(primary[1] for first, last, primary, *_ in ranges if first <= slot <= last)
        return next(node for node in self.nodes if node.port == port)

    def replica_of(self, primary: Server) -> Server:
        return next(node for node in self.replicas() if node.ask("ROLE")[2] == primary.port)

    def await_promotion(self, replica: Server) -> None:
        until("the replica takes over", lambda: replica in self.primaries() and self.is_up())

    def begin_move(self, slot: int, source: Server, target: Server) -> None:
        """Moves the slot's keys. Until `end_move`, the source answers ASK for them."""
        target.ask("CLUSTER", "SETSLOT", slot, "IMPORTING", identity(source))
        source.ask("CLUSTER", "SETSLOT", slot, "MIGRATING", identity(target))
        while keys := source.ask("CLUSTER", "GETKEYSINSLOT", slot, 100):
            source.ask("MIGRATE", "127.0.0.1", target.port, "", 0, 5000, "KEYS", *keys)

    def end_move(self, slot: int, source: Server, target: Server) -> None:
        for node in target, source:
            node.ask("CLUSTER", "SETSLOT", slot, "NODE", identity(target))


def identity(node: Server) -> bytes:
    return bytes(node.ask("CLUSTER", "MYID"))


def follow(replica: Server, primary: Server) -> None:
    until("the replica knows its primary", lambda: replica.ask("CLUSTER", "REPLICATE", identity(primary)))


def named(reply: Iterable[bytes]) -> dict[str, str]:
    words = [word.decode() for word in reply]
    return dict(zip(words[::2], words[1::2], strict=True))
