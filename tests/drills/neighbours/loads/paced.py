"""A tenant that asks much faster than its limit allows."""

import asyncio
import itertools
import time

from rig.bare import connect, request

from neighbours.policy import amount
from neighbours.trial import Trial

RATE = amount("paced", "requests")
ALLOWANCE_SECONDS = 0.2


async def press_the_limit(trial: Trial, seconds: float, connections: int = 16) -> None:
    site, numbers, statuses = trial.site, itertools.count(), list[int]()
    tenant, started = site.tenants.new("noisy"), time.monotonic()

    async def keep_asking() -> None:
        [connection] = await connect([site.gateway.listen], 1)
        while time.monotonic() < started + seconds or len(statuses) < 4 * connections:
            statuses.append(
                (await connection.ask(request("/paced", {"question": next(numbers)}, tenant))).status
            )
            # Refusals come at once, and this process also has the backend to run.
            await asyncio.sleep(0.01)
        connection.hang_up()

    await asyncio.gather(*(keep_asking() for _ in range(connections)))
    bound = int(RATE + RATE * (time.monotonic() - started + ALLOWANCE_SECONDS))
    admitted = statuses.count(200)
    trial.note(f"a limit of {RATE}/s admitted {admitted} of {len(statuses):,}, against a bound of {bound}")
    trial.expect(RATE <= admitted <= bound, "a limit admits its burst, and no more than its bound")
