"""Large bodies of small members, which cost the most to parse."""

from rig.bare import request

from neighbours.flood import SERIAL, Flood
from neighbours.loads.exhausted import exhaust, expect_refused
from neighbours.trial import Load, Trial

MEMBERS = 37_700
"""Of 13 bytes each, which makes 490 KB."""


def large_request(path: str, tenant: str) -> bytes:
    # Out of order, so that a key has to sort them.
    members = {f"{number * 7919 % MEMBERS:06}": 1 for number in range(MEMBERS)}
    return request(path, {**members, "serial": SERIAL}, tenant)


async def refused(trial: Trial) -> None:
    site = trial.site
    tenant = site.tenants.new("noisy")
    await exhaust(trial, tenant)
    before = site.tenants.calls[tenant]
    async with (
        Flood(site, [large_request("/trial", tenant)], trial.load.connections) as flood,
        trial.beside(),
    ):
        pass
    expect_refused(trial, flood.tally, site.tenants.calls[tenant] - before)


async def admitted(trial: Trial) -> None:
    site = trial.site
    tenant = site.tenants.new("noisy")
    # The route leaves the serial number out of the key, so each request is parsed and then hits.
    requests = [large_request("/open", tenant)]
    await site.stock(requests)
    before = site.tenants.calls[tenant]
    async with Flood(site, requests, trial.load.connections, rounds=1) as flood, trial.beside():
        pass
    calls = site.tenants.calls[tenant] - before
    trial.note(f"{flood.tally}, {calls:,} backend calls")
    trial.expect(calls == 0 < flood.tally.served, "large requests hit")


LOADS = [
    Load("refused-bodies", "A tenant that gets only 429s sends 490 KB bodies on 64 connections", refused, 64),
    Load("refused-bodies-256", "The same on 256 connections", refused, 256),
    Load("admitted-bodies", "A tenant with no limit sends 490 KB bodies on 64 connections", admitted, 64),
]
