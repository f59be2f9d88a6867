"""`make drill DRILL=soak`: mixed load with ever-new keys and tenants, while memory is sampled."""

import argparse
import asyncio
import itertools
import random
import statistics
import sys
from collections.abc import Sequence

from fleet.answers import recording_backend
from fleet.gateways import start_gateways
from fleet.history import History, Question
from fleet.load import POLICY, popular_question, steady_load
from fleet.verdict import verdict
from rig.processes import crashes, scratch_launcher
from rig.servers import Servers
from rig.topologies import Single

SAMPLES, PARTS = 150, 5
MOST_GROWTH_MIB = 2

numbers = itertools.count(100)


def any_question() -> Question:
    """Two in five are popular, two come from a new tenant, and one is a known tenant's new question."""
    popular, new = popular_question(), next(numbers)
    return random.choices([popular, Question(f"tenant-{new}", new), Question("acme", new)], [2, 2, 1])[0]


def medians(samples: Sequence[float]) -> list[float]:
    size = len(samples) // PARTS
    return [statistics.median(samples[part * size : (part + 1) * size]) for part in range(PARTS)]


def is_flat(samples: Sequence[float]) -> bool:
    """Compares the last fifth with the middle one. Bounded tables fill for the first nine minutes."""
    *_, middle, _, last = medians(samples)
    return last - middle <= MOST_GROWTH_MIB


async def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--rate", type=float, default=150, help="requests a second")
    arguments = parser.parse_args()

    history = History()
    with scratch_launcher() as launcher:
        async with recording_backend(history) as backend:
            [gateway] = start_gateways(launcher, 1, POLICY, Single(Servers(launcher)).url, backend.address)
            parts = {"Envoy": gateway.envoy.process, "bridge": gateway.bridge.process}
            samples: dict[str, list[float]] = {name: [] for name in parts}
            async with steady_load(history, [gateway], arguments.rate, any_question):
                for number in range(1, SAMPLES + 1):
                    await asyncio.sleep(arguments.minutes * 60 / SAMPLES)
                    for name, part in parts.items():
                        samples[name].append(await asyncio.to_thread(part.allocated_mib))
                    if number % 10 == 0:
                        sizes = (f"{name} {samples[name][-1]:.1f} MiB" for name in parts)
                        print(
                            f"{arguments.minutes * number / SAMPLES:4.1f} min", *sizes, sep="  ", flush=True
                        )
        kept = verdict(history, crashes(launcher.started))

    questions = {exchange.question for exchange in history.exchanges}
    print(f"{len(questions)} keys, {len({question.tenant for question in questions})} tenants")
    print("Median allocated MiB in each fifth of the run:")
    for name, series in samples.items():
        print(
            f"{name:<8}",
            *(f"{size:7.1f}" for size in medians(series)),
            "flat" if is_flat(series) else "GROWS",
        )
    return kept and all(map(is_flat, samples.values()))


if __name__ == "__main__":
    sys.exit(0 if asyncio.run(main()) else "memory grew, or a promise was broken")
