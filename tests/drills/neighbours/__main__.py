"""`make neighbours`: a quiet tenant beside each load, on one worker with the default timeouts."""

import argparse
import asyncio
import gc
import sys
from pathlib import Path

from rig import DIST
from rig.backend import Backend
from rig.processes import Ended, allow_open_files, scratch_launcher

from neighbours.lab import Lab, envoy_memory_mib
from neighbours.loads import LOADS
from neighbours.loads.small import yardstick
from neighbours.report import TARGET, show
from neighbours.site import Tenants
from neighbours.trial import OPEN_FILES, Load, Trial

Setting = tuple[int, float]
"""Connections, and the round trip to Redis."""


def setting(load: Load) -> Setting:
    return load.connections, load.round_trip


async def yardsticks(lab: Lab, loads: list[Load]) -> dict[Setting, float]:
    """The quiet tenant's medians beside small requests. The mildest come first, as they share a gateway."""
    medians = {}
    needed = [small for _, small in sorted({setting(load): yardstick(load) for load in loads}.items())]
    for group in ([s for s in needed if not s.round_trip], [s for s in needed if s.round_trip]):
        if group:
            async with lab.site(group[0]) as site:
                for small in group:
                    trial = Trial(small, site)
                    await trial.run()
                    medians[setting(small)] = trial.quiet.percentile(50)
    return medians


async def main(loads: list[Load], dist: Path, logs: Path | None) -> None:
    tenants, broken, slow = Tenants(), [], []
    async with Backend(tenants.answer, keeps_calls=False) as backend:
        with scratch_launcher(logs) as launcher:
            lab = Lab(launcher, tenants, backend.address, dist)
            print("Measuring the quiet tenant beside small requests", flush=True)
            medians = await yardsticks(lab, loads)
            for load in loads:
                print(f"{load.name}: {load.title}", flush=True)
                try:
                    async with lab.site(load) as site:
                        trial, (before, _) = Trial(load, site), envoy_memory_mib(site)
                        await trial.run()
                        in_time = show(trial, medians[setting(load)], (before, envoy_memory_mib(site)[1]))
                except (AssertionError, Ended, EOFError, OSError) as error:
                    print(f"  NOT FINISHED: {error!r}", flush=True)
                    broken.append(load.name)
                else:
                    broken += [load.name] * bool(trial.broken)
                    slow += [load.name] * (not in_time)
                gc.collect()
    print(f"Over {TARGET} times the median beside small requests: {', '.join(slow) or 'none'}")
    if broken:
        sys.exit(f"A count is wrong in: {', '.join(broken)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="neighbours", description=__doc__)
    parser.add_argument("--only", action="append", choices=LOADS, metavar="NAME", help=", ".join(LOADS))
    parser.add_argument("--dist", type=Path, default=DIST, metavar="FOLDER", help="the build to run")
    parser.add_argument("--logs", type=Path, metavar="FOLDER", help="keep the logs here")
    options = parser.parse_args()
    allow_open_files(OPEN_FILES)
    # A collection would delay the relay and the backend, which run in this process.
    gc.disable()
    asyncio.run(main([LOADS[name] for name in options.only or LOADS], options.dist.resolve(), options.logs))
