"""Without embeddings or vector sets, a route with `similar` caches exactly."""

import asyncio
import time

import pytest
from harness import Answer, eventually, policy, ragweir
from harness.embedder import Asker, similar_route

pytestmark = pytest.mark.asyncio(loop_scope="session")

FAILING = "the embeddings endpoint fails"
POLICY = policy(routes=[similar_route("ask")])


async def assert_exact_caching(asker, times=5):
    for question in map(asker.reworded, ["refunds"] * times):
        assert [(await asker.ask_exactly(question)).outcome for _ in range(2)] == ["miss", "hit"]


async def test_a_slow_or_dead_embedder_is_logged_once_left_alone_and_used_again(asker, embedder):
    async def is_used():
        return await asker.comparison(asker.reworded("refunds")) != "no-embedding"

    process, never = asker.gateway.process, asyncio.Event()
    for fault in [Answer(gate=never), Answer(cut=True)]:
        embedder.server.default = fault
        calls, logged = len(embedder.server.calls), process.log.count(FAILING)
        await assert_exact_caching(asker, times=12)
        assert len(embedder.server.calls) - calls < 12
        assert process.log.count(FAILING) == logged + 1
        embedder.server.default = embedder.healthy
        await eventually(is_used)
    never.set()
    await asker.until_hit("refunds")


async def test_a_reply_without_a_usable_embedding_is_a_miss(asker, embedder):
    await asker.until_hit("refunds")
    for fault in [
        Answer({"error": "cannot embed refunds"}, status=500),
        Answer(status=307, headers={"location": embedder.url}),
        Answer(b"<html>"),
        Answer({"data": []}),
        Answer({"data": [{"embedding": [0, 0]}]}),
        Answer({"data": [{"embedding": [1e308, 1e308]}]}),
        Answer({"data": [{"embedding": [1] * 9000}]}),
        Answer({"data": [{"embedding": [1]}], "padding": " " * 2**20}),
    ]:
        embedder.server.script(fault)
        assert await asker.comparison(asker.reworded("refunds")) == "no-embedding"
        await asker.until_hit("refunds")
    assert "refunds" not in asker.gateway.process.log


async def test_refused_questions_shut_nobody_out(asker, embedder):
    embedder.server.script(*[Answer(status=400)] * 5)
    await assert_exact_caching(asker, times=5)
    assert await asker.comparison("refunds: welcome") == "no-agreement"


async def test_one_tenants_failing_questions_shut_out_no_other(asker, embedder):
    embedder.server.script(*[Answer(status=500)] * 3)
    await assert_exact_caching(asker, times=3)
    assert await Asker(asker.gateway).comparison("refunds: welcome") == "no-agreement"


async def test_embedding_calls_are_bounded(asker, embedder):
    embedder.healthy.gate = asyncio.Event()
    busy = await asker.count("comparisons", outcome="busy")
    replies = await asyncio.gather(*(asker.ask("refunds") for _ in range(10)))
    embedder.healthy.gate.set()
    assert {reply.outcome for reply in replies} == {"miss"}
    assert len(embedder.server.calls) == 2
    assert await asker.count("comparisons", outcome="busy") == busy + 8
    assert await asker.comparison("refunds: later") != "no-embedding"


async def test_a_route_without_similar_embeds_nothing(asker, embedder):
    await assert_exact_caching(asker.on("exact"))
    assert embedder.server.calls == []


async def test_a_redis_without_vector_sets_is_logged_once_and_costs_few_embeddings(site, origin, embedder):
    redis = await site.stack.redis()
    redis.client.execute_command("ACL", "SETUSER", "default", "-vcard", "-vadd", "-vsim", "-vrem")
    asker = Asker(await site.stack.up(POLICY, "--embeddings", embedder.url, redis=redis))
    await assert_exact_caching(asker, times=8)
    assert await asker.count("comparisons", outcome="no-vector-sets") == 8
    assert len(embedder.server.calls) < 8
    assert asker.gateway.process.log.count("no vector sets") == 1
    await site.stack.down(asker.gateway)


async def test_a_redis_that_withholds_vectors_is_logged_once_and_gives_no_similar_hits(asker, site):
    await asker.until_hit("refunds")
    site.redis.execute_command("ACL", "SETUSER", "default", "-vemb")
    try:
        outcomes = {await asker.comparison(asker.reworded("refunds")) for _ in range(5)}
        assert outcomes == {"unproven"}
        await assert_exact_caching(asker)
    finally:
        site.redis.execute_command("ACL", "SETUSER", "default", "+vemb")
    assert asker.gateway.process.log.count("allow VEMB") == 1


async def test_a_bridge_without_an_endpoint_says_so_once(site, origin):
    asker = Asker(await site.stack.up(POLICY))
    await assert_exact_caching(asker)
    assert asker.gateway.process.log.count("no --embeddings") == 1
    await site.stack.down(asker.gateway)


async def test_similar_needs_a_question_and_documents(site):
    for missing, reason in [("question", "needs `question`"), ("answer", "judged by their documents")]:
        incomplete = similar_route("ask")
        del incomplete[missing]
        checked = ragweir("check", site.stack.write(policy(routes=[incomplete])))
        assert checked.returncode == 1
        assert "similar" in checked.stderr
        assert reason in checked.stderr


async def test_flags_that_could_do_nothing_are_refused(site, origin):
    up = ("up", "--policy", site.stack.write(POLICY), "--backend", origin.address)
    for flag in ["--embeddings-model=small", "--similar-index-size=5", "--embeddings=localhost:8001"]:
        refused = ragweir(*up, flag)
        assert refused.returncode != 0
        assert "--embeddings " in refused.stderr, flag


async def test_a_tenant_with_no_tokens_left_causes_one_embedding_a_second(asker, embedder):
    asker = asker.on("metered")
    assert (await asker.ask("refunds")).status == 200
    began, embedded = time.monotonic(), len(embedder.server.calls)
    assert {(await asker.ask("refunds")).status for _ in range(40)} == {429}
    assert len(embedder.server.calls) - embedded <= 2 + time.monotonic() - began
