"""Sends real questions twice under each of two tenants, through a gateway and the sample backend.

Fails unless every second reply is a hit, and holds exactly what the backend tells that tenant.
"""

import argparse
import asyncio
import csv
import sys
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import aiohttp
from rig.gateway import ANY_PORTS, Up, sample_backend
from rig.processes import scratch_launcher

TENANTS = ("acme", "globex")
CONNECTIONS = 16


@dataclass(frozen=True)
class Reply:
    status: int
    cache_status: str
    body: bytes

    @property
    def outcome(self) -> str:
        return "; ".join(part for part in self.cache_status.split("; ")[1:] if not part.startswith("ttl="))


async def send_all(address: str, questions: list[str]) -> dict[tuple[int, str], Reply]:
    """Both tenants ask each question at about the same moment, which is when answers could cross."""
    work = ((row, tenant) for row in range(len(questions)) for tenant in TENANTS)
    replies = {}

    async def drain(session: aiohttp.ClientSession) -> None:
        for row, tenant in work:
            content, headers = {"question": questions[row]}, {"x-tenant-id": tenant}
            async with session.post("/v1/ask", json=content, headers=headers) as response:
                cache_status = response.headers.get("cache-status", "")
                replies[row, tenant] = Reply(response.status, cache_status, await response.read())

    async with aiohttp.ClientSession(f"http://{address}") as session:
        await asyncio.gather(*(drain(session) for _ in range(CONNECTIONS)))
    return replies


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("csv", type=Path, help="a CSV file with a header row")
    parser.add_argument("--column", default="text", help="the column that holds the questions")
    args = parser.parse_args()
    try:
        with args.csv.open(newline="", encoding="utf-8-sig") as file:
            questions = [row[args.column] for row in csv.DictReader(file)]
    except (OSError, KeyError, UnicodeError) as error:
        parser.error(f"cannot read the column {args.column!r} of {args.csv}: {error!r}")
    if not questions:
        parser.error(f"{args.csv} has no rows")

    policy = Path(__file__).with_name("replay.policy.yaml")
    with scratch_launcher(foreground=True) as launcher:
        backend = sample_backend(launcher)
        up = Up(launcher, policy, backend, *ANY_PORTS)
        up.wait()
        direct = asyncio.run(send_all(backend, questions))
        first = asyncio.run(send_all(up.listen, questions))
        second = asyncio.run(send_all(up.listen, questions))

    print(f"{len(questions)} questions, {len(TENANTS)} tenants")
    for name, replies in (("first pass", first), ("second pass", second)):
        print(f"{name}: {dict(Counter(reply.outcome for reply in replies.values()).most_common())}")
    telling = sum(len({direct[row, t].body for t in TENANTS}) > 1 for row in range(len(questions)))
    print(f"questions that the tenants get different answers to: {telling}")
    faults = {
        "replies other than 200": sum(r.status != 200 for r in (*first.values(), *second.values())),
        "second replies that are not hits": sum(not r.outcome.startswith("hit") for r in second.values()),
        "second replies unlike the first": sum(second[key].body != first[key].body for key in first),
        "first replies unlike the backend's own": sum(first[key].body != direct[key].body for key in first),
    }
    for fault, count in faults.items():
        print(f"{fault}: {count}")
    sys.exit(any(faults.values()))


if __name__ == "__main__":
    main()
