"""Bulk purges by one tenant, sent side by side."""

from functools import partial

from rig.bare import request

from neighbours.site import ask_all
from neighbours.trial import LEAST_REPLIES, Load, Trial

IDS = 10_000
TRIES = 2
OVER_THE_LOG = 720
"""A purge takes about 20 bytes for each id, and the log holds 128 MiB."""
MARK = "########"


async def purge(count: int, trial: Trial) -> None:
    site = trial.site
    tenant = site.tenants.new("noisy")
    documents = [f"{MARK}{number}" for number in range(IDS)]
    template = request("/v1/purge", {"tenant": tenant, "documents": documents})
    purges = [template.replace(MARK.encode(), b"%07d-" % number) for number in range(count)]
    sent = 0
    async with trial.beside():
        # The manual says to send a purge again until it is in force.
        for _ in range(TRIES):
            replies = await ask_all(site.gateway.admin, purges, trial.load.connections)
            sent += len(purges)
            purges = [purge for purge, reply in zip(purges, replies, strict=True) if not reply.is_ok]
        # What the last purges void shows only afterwards.
        await trial.quiet.asks(LEAST_REPLIES)
    held = site.redis_figure("used_memory") >> 20
    trial.note(f"{count - len(purges)} of {count} purges in force after {sent} requests")
    trial.note(f"Redis holds {held} MiB")
    trial.expect(not purges, "every purge is put in force")


LOADS = [
    Load("purges", "Purges of 10,000 ids, 32 side by side", partial(purge, 128), 32),
    Load("purge-log", "So many of them that they would fill the purge log", partial(purge, OVER_THE_LOG), 32),
]
