"""A similar hit keeps every promise that an exact one does."""

import asyncio
import json

import pytest
from harness import Answer, eventually
from harness.embedder import CANDIDATE, Asker, cite_topic

pytestmark = pytest.mark.asyncio(loop_scope="session")


async def test_one_vector_for_everything_crosses_no_partition(asker, embedder):
    embedder.vector = lambda _: [1, 0, 0]
    ours, theirs = asker.on("grouped"), Asker(asker.gateway, route="grouped")
    for who, group, system in [
        (ours, "staff", "Be brief."),
        (theirs, "staff", "Be brief."),
        (ours, "guests", "Be brief."),
        (ours, "staff", "Be kind."),
    ]:
        options = {"headers": {"x-group": group}, "more": {"system": system}}
        first = [await who.ask("refunds", **options) for _ in range(3)]
        assert {reply.outcome for reply in first} == {"miss"}, options
        assert (await who.until_hit("refunds", **options)).json["call"] >= first[0].json["call"], options


async def test_another_model_starts_afresh(asker, embedder):
    await asker.until_hit("refunds")
    embedder.model = "another"
    outcomes = [await asker.comparison(asker.reworded("refunds")) for _ in range(8)]
    assert (outcomes[:3], outcomes[-1]) == (["no-agreement"] * 3, "unproven")


async def test_purged_answers_are_neither_served_nor_evidence(asker, origin):
    await asker.until_hit("refunds")
    await asker.until_hit("shipping")
    for purge in [{"documents": ["refunds"]}, {"documents": ["refunds"], "soft": True}, {}]:
        await asker.gateway.purge(tenant=asker.tenant, **purge)
        before = len(origin.calls)
        for _ in range(3):
            assert await asker.comparison(asker.reworded("refunds")) == "no-agreement", purge
        assert (await asker.until_hit("refunds")).json["call"] > before
        if purge:
            assert await asker.comparison(asker.reworded("shipping")) in CANDIDATE


async def test_fills_that_a_purge_overtakes_are_no_evidence(asker, origin):
    await asker.until_hit("shipping")
    gate, calls, slow = asyncio.Event(), len(origin.calls), []
    origin.script(*[Answer(cite_topic, gate=gate)] * 3)
    for _ in range(3):
        slow.append(asyncio.create_task(asker.ask("refunds")))
        await eventually(lambda: len(origin.calls) == calls + len(slow))
    await asker.gateway.purge(tenant=asker.tenant, documents=["refunds"])
    gate.set()
    await asyncio.gather(*slow)
    for _ in range(3):
        assert await asker.comparison(asker.reworded("refunds")) == "no-agreement"


async def test_an_answer_that_was_replaced_is_not_served(asker, site):
    questions = [asker.reworded("refunds") for _ in range(3)]
    for question in questions:
        await asker.ask_exactly(question)
    await asker.index(site.redis, 3)
    for question in questions:
        await asker.ask_exactly(question, headers={"cache-control": "no-cache", "x-cite": "newer"})
    await eventually(
        lambda: (
            b"".join(filter(None, site.redis.mget(site.redis.keys("ragweir:entry:*")))).count(b'"newer"') == 3
        )
    )
    assert await asker.comparison(asker.reworded("refunds")) == "gone"


async def test_a_lost_or_damaged_index_or_tally_is_a_miss_and_mends(asker, site):
    redis, tallies = site.redis, "ragweir:similar:*:tally:*"
    others = set(redis.keys(tallies))
    await asker.ask("shipping")
    index = await asker.index(redis, 1)
    await asker.until_hit("shipping")
    for part, key in index.items():
        for spoil in [redis.delete, lambda key: redis.set(key, "junk")]:
            spoil(key)
            assert await asker.comparison(asker.reworded("shipping")) == "no-agreement", part
            await asker.until_hit("shipping")
    (tally,) = set(redis.keys(tallies)) - others
    redis.set(tally, "junk")
    assert await asker.comparison(asker.reworded("shipping")) == "unproven"
    await asker.until_hit("shipping")
    redis.hset(index["records"], mapping=dict.fromkeys(redis.hkeys(index["records"]), "junk"))
    assert await asker.comparison(asker.reworded("shipping")) == "no-agreement"
    await asker.until_hit("shipping")


async def test_an_answer_past_its_ttl_is_not_served(asker, origin):
    asker = asker.on("lingering")
    await asker.until_hit("refunds")
    origin.default.headers = {"cache-control": "max-age=1"}
    for _ in range(3):
        await asker.ask("shipping")
    await asyncio.sleep(1.1)
    assert await asker.comparison(asker.reworded("shipping")) == "gone"


async def test_an_index_expires_with_its_answers(asker, site):
    await asker.on("brief").ask("refunds")
    index = await asker.index(site.redis, 1)
    await eventually(lambda: not site.redis.exists(*index.values()))


async def test_the_request_limit_comes_before_the_embedding_and_counts_hits(asker, embedder):
    replies = [await asker.on("limited").ask("refunds") for _ in range(60)]
    assert [reply.status for reply in replies] == [200] * 50 + [429] * 10
    assert "hit" in {reply.outcome for reply in replies}
    assert len(embedder.server.calls) == 50


async def test_an_index_is_bounded_and_forgets_its_oldest_questions(asker, site):
    await asker.until_hit("refunds")
    for number in range(85):
        await asker.ask(f"topic {number}")
    index = await asker.index(site.redis, 80)
    assert site.redis.execute_command("VCARD", index["vectors"]) == 80
    assert await asker.comparison(asker.reworded("refunds")) == "no-agreement"
    assert all(site.redis.pttl(key) > 0 for key in index.values())
    assert -1 not in map(site.redis.pttl, site.redis.keys("ragweir:similar:*:tally:*"))


async def test_only_the_endpoint_gets_the_question_and_the_key(asker, origin, embedder, site):
    origin.default.body = {"sources": [{"id": "a"}]}
    await asker.until_hit("my zeppelin ZX-4471")

    call = embedder.server.calls[0]
    assert call.headers["authorization"] == "Bearer sk-hunter2"
    assert json.loads(call.body) == {"model": "small", "input": json.loads(origin.calls[0].body)["question"]}
    written = b"".join(path.read_bytes() for path in site.stack.directory.glob("appendonlydir/*"))
    assert b"VADD" in written
    assert asker.tenant.encode() in written
    for secret in ["zeppelin", "zx-4471", "hunter2"]:
        assert secret.encode() not in written.lower()
        assert secret not in asker.gateway.process.log.lower()
