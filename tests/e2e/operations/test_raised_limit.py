"""An operator raises the limit of a tenant that is being refused."""

import asyncio
import os
import subprocess

import pytest
import yaml
from harness import DIST, ROOT, eventually, policy

ACME = {"authorization": "Bearer acme-demo-key"}


def publish(stack, daily):
    limited = stack.write(policy(limits={"daily": {"requests": f"{daily}/day"}}))
    files = [limited, DIST / "ragweir.wasm", stack.directory / "ragweir-filter.yaml"]
    path = {"PATH": f"{DIST}:{os.environ['PATH']}"}
    command = [ROOT / "envoy/publish-policy.sh", *files, "--api-key=acme=acme-demo-key"]
    subprocess.run(command, env=os.environ | path, check=True, timeout=60)


@pytest.mark.slow
async def test_the_added_amount_is_there_as_soon_as_the_policy_is_reloaded(stack):
    publish(stack, 3)
    config = yaml.safe_load((ROOT / "envoy/reload.yaml").read_text())
    gateway = await stack.envoy(config, await stack.bridge(await stack.redis()), own_process=True)
    assert await gateway.statuses(4, headers=ACME) == [200, 200, 200, 429]

    async def first_reply_under_the_new_policy():
        reply = await gateway.ask(headers=ACME)
        return reply.headers["x-ratelimit-limit-requests"] == "5" and reply

    await asyncio.to_thread(publish, stack, 5)
    first = await eventually(first_reply_under_the_new_policy, 60)
    assert [first.status, *await gateway.statuses(2, headers=ACME)] == [200, 200, 429]
