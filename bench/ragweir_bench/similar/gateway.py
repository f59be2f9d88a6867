"""Replays a trial through real Envoy, bridge and Redis."""

import asyncio
from pathlib import Path
from string import Template

import aiohttp
from rig.gateway import ANY_PORTS, Up
from rig.processes import scratch_launcher
from rig.waiting import fetch

from ragweir_bench.similar.backends import TENANT
from ragweir_bench.similar.scoring import Documents, Replay
from ragweir_bench.similar.trials import Trial


def _session() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(headers={"x-tenant-id": TENANT}, raise_for_status=True)


async def _ask(session: aiohttp.ClientSession, address: str, question: str) -> tuple[Documents, bool]:
    """The answer's documents, and whether it came from the cache."""
    async with session.post(f"http://{address}/v1/ask", json={"question": question}) as response:
        documents = [source["id"] for source in (await response.json())["sources"]]
        return documents, "; hit" in response.headers.get("cache-status", "")


async def documents_from(backend: str, questions: list[str]) -> dict[str, Documents]:
    async with _session() as http:
        return {question: (await _ask(http, backend, question))[0] for question in questions}


async def replay(trial: Trial, backend: str, embeddings: str) -> Replay:
    template = Template(Path(__file__).with_name("policy.yaml").read_text())
    result = Replay(trial)
    with scratch_launcher(foreground=True) as launcher:
        policy = launcher.write(
            "policy.yaml", template.substitute(max_mismatch=f"{trial.max_mismatch * 100:g}%")
        )
        up = Up(launcher, policy, backend, *ANY_PORTS, "--workers=1", f"--embeddings={embeddings}")
        await up.ready()
        async with _session() as http:
            for question in trial.questions:
                documents, hit = await _ask(http, up.listen, question)
                result.served.append(documents if hit else None)
                result.due.append((await _ask(http, backend, question))[0] if hit else documents)
        metrics = (await asyncio.to_thread(fetch, f"http://{up.admin}/metrics")).splitlines()
    score = result.score("")
    print(f"\n{trial.name}: {score.hits} hits of {score.questions}, {score.mismatches} mismatched. Metrics:")
    for line in metrics:
        if line.startswith("ragweir_bridge_similar_") and "_seconds" not in line and not line.endswith(" 0"):
            print(f"  {line.removeprefix('ragweir_bridge_similar_')}", flush=True)
    return result
