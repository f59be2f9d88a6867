"""A running Envoy takes a new policy from a file, with envoy/reload.yaml and envoy/publish-policy.sh."""

import asyncio
import os
import subprocess

import pytest
import yaml
from harness import DIST, ROOT, Answer, eventually, policy
from harness.steady import SteadyClients

ACME = {"authorization": "Bearer acme-demo-key"}
GLOBEX = {"authorization": "Bearer globex-demo-key"}
KEYS = ("--api-key=acme=acme-demo-key", "--api-key=globex=globex-demo-key")
TOKENS_A_DAY = 20_000
MODULE = DIST / "ragweir.wasm"


def numbered(edition):
    """Replies show the edition as their request limit."""
    limits = {"requests": {"requests": f"{1_000_000 + edition}/day"}}
    fields = {"reserve_tokens": 5000, "answer": {"llm_tokens": ["/usage/total_tokens"]}}
    ask = policy(limits=limits, route=fields)["routes"][0]
    metered = ask | {"name": "metered", "match": {"path": "/metered"}, "limits": ["tokens"]}
    limits["tokens"] = {"llm_tokens": f"{TOKENS_A_DAY}/day"}
    return policy(limits=limits, routes=[ask, metered], bridge={"timeout": "20s"})


def edition_of(reply):
    return int(reply.headers["x-ratelimit-limit-requests"]) - 1_000_000


def next_release(stack):
    """The module with an empty custom section, which Envoy takes for other code and gives a VM of its own."""
    module = stack.directory / "next.wasm"
    module.write_bytes(MODULE.read_bytes() + b"\x00\x05\x04next")
    return module


def publish(stack, policy, module=MODULE, flags=KEYS):
    script = [ROOT / "envoy/publish-policy.sh", stack.write(policy), module]
    return subprocess.run(
        [*script, stack.directory / "ragweir-filter.yaml", *flags],
        env=os.environ | {"PATH": f"{DIST}:{os.environ['PATH']}"},
        capture_output=True,
        text=True,
    )


def test_a_policy_is_not_published_without_its_keys(stack):
    refused = publish(stack, numbered(0), flags=())
    assert (refused.returncode, "--api-keys" in refused.stderr) == (1, True)
    assert not (stack.directory / "ragweir-filter.yaml").exists()


@pytest.mark.slow
async def test_reloads_under_load_lose_nothing_and_a_wrong_policy_changes_nothing(stack, backend):
    assert publish(stack, numbered(0)).returncode == 0
    config = yaml.safe_load((ROOT / "envoy/reload.yaml").read_text())
    gateway = await stack.envoy(config, await stack.bridge(await stack.redis()), workers=2, own_process=True)
    gate = asyncio.Event()
    backend.default = lambda call: Answer(gate=gate) if call.path == "/metered" else Answer(delay=0.05)

    def ask_slowly():
        return asyncio.create_task(gateway.ask(path="/metered", headers=GLOBEX))

    async def in_force(edition):
        await eventually(lambda: all(edition_of(reply) == edition for _, reply in load.replies[-12:]), 60)

    async with SteadyClients(gateway, headers=ACME) as load:
        # A fill that outlasts every reload, with a waiter under each policy.
        slow = [ask_slowly()]
        await eventually(lambda: any(call.path == "/metered" for call in backend.calls))
        for edition in [1, 2, 3]:
            slow.append(ask_slowly())
            assert (await asyncio.to_thread(publish, stack, numbered(edition))).returncode == 0
            await in_force(edition)
        # Longer than a lease that nobody renews.
        await asyncio.sleep(3.5)
        gate.set()
        assert [reply.outcome for reply in await asyncio.gather(*slow)] == ["miss"] + ["collapsed"] * 3

        refused = publish(stack, numbered(4) | {"limitz": {}})
        assert (refused.returncode, "limitz" in refused.stderr) == (1, True)
        # The same mistake, past the script's check.
        published, draft = stack.directory / "ragweir-filter.yaml", stack.directory / "draft.yaml"
        draft.write_text(published.read_text().replace("1000003/day", "1000004/fortnight"))
        draft.rename(published)
        await gateway.process.until(lambda: "config update rejected" in gateway.process.log)
        assert "the policy is refused" in gateway.process.log
        stats = await gateway.http.get(f"http://{gateway.envoy_admin}/stats?filter=update_rejected")
        assert "extension_config_discovery.http_filter.ragweir.update_rejected: 1\n" in stats.text
        await load.served(30)
        await in_force(3)

        assert (await asyncio.to_thread(publish, stack, numbered(5))).returncode == 0
        await in_force(5)

    assert {reply.status for _, reply in load.replies} == {200}
    assert {edition_of(reply) for _, reply in load.replies} == {0, 1, 2, 3, 5}
    questions = {question for question, _ in load.replies}
    assert len(backend.calls) == len(questions) + 1, "an answer was fetched twice"

    stored = await gateway.ask(path="/metered", headers=GLOBEX)
    assert stored.outcome == "hit"
    assert int(stored.headers["x-ratelimit-remaining-tokens"]) >= TOKENS_A_DAY - 10, (
        "5,000 are still reserved"
    )

    async def all_reported():
        metrics, counters = await gateway.bridge_metrics(), await gateway.counters()
        charged = 'ragweir_bridge_llm_tokens_charged_total{{tenant="{}"}}'.format
        outcomes = sum(count for name, count in counters.items() if name.startswith("route.ask.outcome."))
        reported = (metrics.get(charged("acme")), metrics.get(charged("globex")), outcomes)
        return reported == (10 * len(questions), 10, len(load.replies))

    await eventually(all_reported)

    # Envoy drops the old module's VM with its last request, so only the replies are promised here.
    async with SteadyClients(gateway, headers=GLOBEX) as load:
        assert (await asyncio.to_thread(publish, stack, numbered(6), next_release(stack))).returncode == 0
        await in_force(6)
        await load.served(30)
    assert {(reply.status, edition_of(reply)) for _, reply in load.replies} == {(200, 5), (200, 6)}
