"""Issued keys as Redis holds them in format 1, written here as a sample that every release must read."""

import hashlib
from typing import Any

import redis

# A record of {format, made at 1 ms, no expiry, ...}, in MessagePack. Its tenant and an empty name follow.
RECORD = bytes.fromhex("95010100")


def issued_key(number: int) -> str:
    return f"rwk_{number:048x}"


def digest(key: str) -> str:
    fields = (len(field).to_bytes(8, "little") + field for field in (b"api key", key.encode()))
    return hashlib.sha256(b"".join(fields)).hexdigest()[:32]


def store_keys(client: redis.Redis, count: int) -> list[tuple[str, str]]:
    """Returns each tenant with its key. The admin API would take a second for each."""
    keys = [(f"t{number}", issued_key(number)) for number in range(count)]
    last = client.hincrby("ragweir:{keys}:head", "last", count)
    client.hsetnx("ragweir:{keys}:head", "epoch", "7")
    for start in range(0, count, 1000):
        page = {digest(key): tenant for tenant, key in keys[start : start + 1000]}
        records: dict[Any, bytes] = {
            name: RECORD + bytes([0xA0 + len(tenant)]) + tenant.encode() + b"\xa0"
            for name, tenant in page.items()
        }
        client.hset("ragweir:{keys}:records", mapping=records)
        client.zadd("ragweir:{keys}:by-tenant", {f"{tenant}\n{name}": 0 for name, tenant in page.items()})
        client.zadd(
            "ragweir:{keys}:changes",
            {name: number for number, name in enumerate(page, last - count + start + 1)},
        )
    return keys
