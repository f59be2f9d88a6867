"""The short forms of `make neighbours`. They judge counts, and never times."""

import contextlib
from dataclasses import replace
from types import SimpleNamespace

import pytest
import pytest_asyncio
from harness import Backend
from harness.shared import SHARED
from harness.stack import Stack
from neighbours.loads import LOADS
from neighbours.policy import policy
from neighbours.site import Site, Tenants
from neighbours.trial import Trial
from rig.relay import Relay

pytestmark = SHARED

# As in harness/policy.py, since a busy test machine can stall for longer than the default.
TIMEOUT = 2
BRIDGE = {"timeout": f"{TIMEOUT}s"}
FOR_SMALL_ANSWERS = {"local_cache": "512KiB"}
SHORT_LOADS = [
    LOADS["connections"],
    LOADS["refused-bodies"],
    replace(LOADS["admitted-bodies"], connections=32),
    replace(LOADS["refused-answers"], connections=8, policy=FOR_SMALL_ANSWERS),
    replace(LOADS["admitted-answers"], connections=8, policy=FOR_SMALL_ANSWERS),
    replace(LOADS["huge-answers"], connections=2),
    LOADS["waiters"],
    LOADS["late-bodies"],
    replace(LOADS["stalled-uploads"], connections=400),
    LOADS["hang-ups"],
    LOADS["hang-ups-context"],
    replace(LOADS["open-chats"], connections=300),
    replace(LOADS["repeated-inputs"], connections=3),
    # One round trip fits in the timeout with room to spare, and a miss's several do not.
    replace(LOADS["redis-100ms"], name="far-redis", connections=8, round_trip=0.3 * TIMEOUT),
]
QUICKEST = {"refused-bodies", "refused-answers", "late-bodies", "hang-ups-context", "open-chats"}


@pytest_asyncio.fixture(scope="module", loop_scope="session")
async def common(tmp_path_factory):
    tenants = Tenants()
    async with (
        Backend(tenants.answer, keeps_calls=False) as backend,
        Stack(tmp_path_factory.mktemp("common"), backend) as stack,
    ):
        redis = await stack.redis()
        stocker = await stack.up(policy(bridge={"timeout": "10s"}), redis=redis)
        yield SimpleNamespace(tenants=tenants, backend=backend, redis=redis, stocker=stocker)


def case(load):
    return pytest.param(load, id=load.name, marks=[] if load.name in QUICKEST else [pytest.mark.slow])


@pytest.mark.parametrize("load", list(map(case, SHORT_LOADS)))
async def test_a_noisy_tenant_costs_a_quiet_one_nothing(common, tmp_path, load):
    with Relay(common.redis.port) if load.round_trip else contextlib.nullcontext() as relay:
        async with Stack(tmp_path, common.backend) as stack:
            redis = SimpleNamespace(url=f"redis://{relay.address}") if relay else common.redis
            flags = [flag.format(common.backend.address) for flag in load.flags]
            gateway = await stack.up(
                policy(bridge=BRIDGE, **load.policy), *flags, redis=redis, backend="" if flags else None
            )
            site = Site(gateway, common.stocker, common.tenants, common.redis, relay, stack.launcher)
            trial = Trial(load, site, short=True)
            await trial.run()
            assert trial.broken == [], trial.figures
