"""Small requests that all hit. On as many connections, they are every other load's yardstick too."""

from rig.bare import request

from neighbours.flood import Flood
from neighbours.trial import Load, Trial


async def plain_hits(trial: Trial) -> None:
    site, connections = trial.site, trial.load.connections
    tenant = site.tenants.new("noisy")
    questions = [request("/open", {"question": number}, tenant) for number in range(64)]
    await site.stock(questions)
    stocking = site.tenants.calls[tenant]
    async with Flood(site, questions, connections) as flood, trial.beside():
        pass
    calls = site.tenants.calls[tenant] - stocking
    trial.note(f"{flood.tally}, {calls:,} backend calls")
    trial.expect(calls == 0, "cached questions make no backend call")
    trial.expect(flood.tally.served > 0 == flood.tally.refused, "plain hits are all served")


def yardstick(load: Load) -> Load:
    return Load("small", "Small hits", plain_hits, load.connections, round_trip=load.round_trip, seconds=1.5)


LOADS = [Load("connections", "Plain hits on 4,096 connections", plain_hits, 4096)]
