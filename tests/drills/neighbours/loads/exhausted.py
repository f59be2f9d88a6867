"""A tenant that has used up its one request of the day."""

from rig.bare import request

from neighbours.flood import Tally
from neighbours.trial import Trial

PAID = {"x-plan": "paid"}


async def exhaust(trial: Trial, tenant: str) -> None:
    replies = await trial.site.ask([request("/trial", {"question": "first"}, tenant)] * 2, connections=1)
    trial.expect([reply.status for reply in replies] == [200, 429], "the tenant has one request")


def expect_refused(trial: Trial, tally: Tally, calls: int) -> None:
    trial.note(f"{tally}, {calls:,} backend calls")
    trial.expect(tally.served == calls == 0 < tally.refused, "an exhausted tenant is refused every time")
