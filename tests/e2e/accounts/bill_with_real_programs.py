"""`make test-bill`: the bill beside LiteLLM's calculator, and with LangChain's and Google's clients."""

import asyncio
import csv
import io
import json
import subprocess
from collections import Counter
from pathlib import Path

import aiohttp
import pytest
import yaml
from harness import DIST, ROOT, Answer, billing_provider, eventually, policy, ragweir
from harness.billing import Customer
from harness.tenant import route
from harness.wire import event, sse

CALLS = 10_000
PATHS = {"openai": "/chat", "deepseek": "/chat", "anthropic": "/messages", "gemini": "/gemini"}


async def run(environment, script, *arguments):
    command = [
        ROOT / ".tools" / environment / "bin/python",
        Path(__file__).with_name("bill_programs") / script,
    ]
    done = await asyncio.to_thread(subprocess.run, [*command, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.timeout(900)
async def test_ten_thousand_calls_cost_what_litellm_says(stack, backend):
    generated = json.loads(await run("bill", "litellm_bills.py", str(CALLS)))
    calls, keys = generated["calls"], {call["key"] for call in generated["calls"]}
    prices = yaml.safe_load(ragweir("prices", generated["list"], *(f"--model={key}" for key in keys)).stdout)
    apis = {"chat": "openai-chat", "messages": "anthropic-messages", "gemini": "gemini"}
    routes = [route(name, api=api, cache=None, limits=["rpm"]) for name, api in apis.items()]
    gateway = await stack.up(policy(limits={"rpm": {"requests": "1000/min"}}, routes=routes, **prices))
    backend.default = lambda call: Answer(calls[call.json["number"]]["answer"])

    async def send(session, numbers):
        for number in numbers:
            asked = {
                "model": calls[number]["key"].removeprefix(calls[number]["provider"] + "/"),
                "number": number,
            }
            url = f"http://{gateway.listen}{PATHS[calls[number]['provider']]}"
            async with session.post(url, json=asked, headers={"x-tenant-id": str(number)}) as reply:
                assert reply.status == 200
                await reply.read()

    async with aiohttp.ClientSession() as session:
        await asyncio.gather(*(send(session, range(start, CALLS, 16)) for start in range(16)))

    async def exported():
        usage = await gateway.http.get(f"http://{gateway.admin}/v1/usage?format=csv", timeout=60)
        rows = list(csv.DictReader(io.StringIO(usage.text)))
        return len(rows) == CALLS and rows

    verdicts, differing = Counter(), []
    for row in await eventually(exported, seconds=120):
        call = calls[int(row["tenant"])]
        difference = abs(float(row["spend"]) - call["cost"])
        is_marked = float(row["estimated_spend"]) > 0
        verdict = "equal" if difference < 1e-11 else "marked as estimated" if is_marked else "different"
        verdicts[verdict] += 1
        differing += [call | {"spend": row["spend"], "verdict": verdict}] * (verdict != "equal")
    print(f"{len(keys)} models: {dict(verdicts)}")
    (stack.directory / "differing.json").write_text(json.dumps(differing))
    assert len(keys) >= 50
    # LiteLLM fills the gaps in a tier with the standard price, and ragweir marks its own guess.
    assert [call for call in differing if call["verdict"] == "different" or not call["tier"]][:3] == []


async def test_langchain_is_charged_the_providers_bill(stack, backend):
    backend.default = billing = billing_provider.Provider()
    gateway = await stack.up(billing_provider.POLICY)
    assert await run("indexers", "langchain_chat.py", f"http://{gateway.listen}/v1") == "A low dam.\n" * 2
    totals = await Customer(gateway, "acme").totals(2)
    assert (totals["spend"], totals["estimated_spend"]) == (billing.bills["acme"], 0)


async def test_googles_client_works_with_the_policy_that_init_writes(stack, backend, tmp_path):
    subprocess.run([DIST / "ragweir", "init", "--api=gemini"], cwd=tmp_path, check=True, capture_output=True)
    gateway = await stack.up(
        tmp_path / "policy.yaml", "--backend-key=KEY", env={"KEY": "google-key"}, own_process=True
    )
    candidate = {"content": {"parts": [{"text": "A low dam."}], "role": "model"}, "finishReason": "STOP"}
    usage = {
        "promptTokenCount": 6,
        "candidatesTokenCount": 4,
        "thoughtsTokenCount": 90,
        "totalTokenCount": 100,
    }
    whole = {"candidates": [candidate], "usageMetadata": usage}
    backend.default = lambda call: sse(event(whole)) if call.path.endswith("alt=sse") else Answer(whole)
    key = (await gateway.api("tenants/acme/keys", {}, "POST"))["key"]
    assert await run("bill", "google_chat.py", f"http://{gateway.listen}", key) == "A low dam.\n" * 4
    assert [call.headers["x-goog-api-key"] for call in backend.calls] == ["google-key"] * 2
    [row] = await Customer(gateway, "acme").rows(4)
    assert (row["model"], row["hits"], row["output_tokens"]) == ("gemini-2.5-flash", 2, 188)
