"""A `ragweir` that was installed outside the checkout."""

import contextlib

from harness.client import Client
from harness.policy import policy
from harness.process import ROOT
from harness.stack import ANY_PORT


async def assert_serves_a_miss_and_a_hit(stack, program):
    assert ROOT not in [*program.resolve().parents, *stack.directory.parents]
    process = stack.run(
        *(program, "up", "--policy", stack.write(policy()), "--backend", stack.backend.address),
        *("--listen", ANY_PORT, "--admin", ANY_PORT, "--envoy-admin", ANY_PORT, "--workers", 1),
    )
    ready = await process.announced()
    async with contextlib.aclosing(Client(ready["listen"], ready["admin"], ready["envoy-admin"])) as gateway:
        assert await gateway.outcomes(2) == ["miss", "hit"]
    assert len(stack.backend.calls) == 1
