"""When a similar question is answered, and when it is not."""

import asyncio
import itertools

import pytest
from harness import eventually, policy
from harness.embedder import CANDIDATE, Asker, similar_route
from rig.processes import free_port

pytestmark = pytest.mark.asyncio(loop_scope="session")


async def test_it_starts_closed_opens_on_evidence_and_closes_on_mismatches(asker, origin, embedder):
    asker, centre = asker.on("strict"), embedder.near_topic("refunds")
    embedder.vector = lambda _: centre
    hit = await asker.until_hit("refunds")
    # Three witnesses, and the 32 right predictions that bound the rate below 5%.
    assert len(origin.calls) >= 35
    assert hit.body == origin.default.content(origin.calls[hit.json["call"] - 1])
    for _ in range(150):
        await asker.ask("refunds")
    assert await asker.gauge("mismatch") == 0
    assert 0 < await asker.gauge("mismatch_bound") <= 0.05

    # Now the neighbours agree, on ever new topics, and the backend then cites something else.
    async def is_closed():
        topic = f"topic {next(numbers)}"
        embedder.vector = lambda _: embedder.near_topic(topic)
        for _ in range(3):
            await asker.ask(topic)
        while (await asker.ask(topic, headers={"x-cite": "other"})).outcome == "hit":
            pass
        # The last answer's check can land between the two readings.
        return await asker.gauge("open_share") == 0 and await asker.gauge("mismatch_bound") > 0.05

    numbers = itertools.count()
    await eventually(is_closed, seconds=60)


async def test_a_new_topic_beside_an_old_one_never_gets_the_old_answer(asker, embedder):
    def beside_refunds(question):
        old, own = embedder.near_topic(question.replace("returns", "refunds")), embedder.near_topic("returns")
        return [a + 0.4 * b * question.startswith("returns") for a, b in zip(old, own, strict=True)]

    embedder.vector = beside_refunds
    await asker.until_hit("refunds")
    assert await asker.comparison(asker.reworded("returns")) == "outlier"
    replies = [await asker.ask("returns") for _ in range(19)] + [await asker.until_hit("returns")]
    assert {reply.json["sources"][0]["id"] for reply in replies} == {"returns"}


async def test_a_mismatch_closes_its_neighbourhood_until_three_answers_clear_it(asker, embedder, site):
    async def at(topic, aside=0, **options):
        pairs = zip(embedder.near_topic(topic), embedder.near_topic("aside"), strict=True)
        vector = [a + aside * b for a, b in pairs]
        embedder.vector = lambda _: vector
        outcome = await asker.comparison(asker.reworded(topic), **options)
        stored.extend([outcome] * (outcome != "hit"))
        await asker.index(site.redis, len(stored))
        return outcome

    stored = []
    while await at("shipping") != "hit":
        assert len(stored) < 60
    for _ in range(3):
        await at("refunds")
    assert await at("refunds", aside=0.25, headers={"x-cite": "other"}) == "outlier"
    assert await at("shipping") in CANDIDATE
    assert [await at("refunds") for _ in range(3)] == ["disputed"] * 3
    assert await at("refunds") in CANDIDATE


async def test_neighbours_must_agree_on_most_of_their_documents(asker, site):
    stored = 0
    for topic, citations, outcome in [
        ("top-k", ["a b c", "b a d", "a e b"], "unproven"),
        ("boilerplate", ["terms a", "terms b", "terms c"], "no-agreement"),
        ("dissent", ["f", "f", "g"], "no-agreement"),
        ("nothing", ["", "", ""], "no-agreement"),
        ("too few", ["h", "h"], "no-agreement"),
    ]:
        for cited in citations:
            await asker.ask(topic, headers={"x-cite": cited})
        stored += len(citations)
        await asker.index(site.redis, stored)
        assert await asker.comparison(asker.reworded(topic)) == outcome, topic
        stored += 1


async def test_opposites_and_other_numbers_miss_at_a_cosine_of_098(asker):
    for number, (one, other) in enumerate(
        [
            ("how do I enable alerts", "how do I disable alerts"),
            ("why can I pay", "why cannot I pay"),
            ("a room for 3 nights", "a room for 13 nights"),
            ("what does ERR_DISK mean", "what does ERR_DNS mean"),
            ("如何开启通知", "如何关闭通知"),
            ("我能退款吗", "我不能退款吗"),
            ("住三晚多少钱", "住十三晚多少钱"),
        ]
    ):
        await asker.until_hit(f"pair {number}: {one}")
        assert await asker.comparison(asker.reworded(f"pair {number}: {other}")) == "guarded", other


async def test_what_cannot_be_embedded_whole_matches_only_exactly(asker, embedder):
    # As a model that reads only the start would.
    embedder.vector = lambda question: embedder.near_topic(question[:100])
    await asker.until_hit("refunds")
    embedded = len(embedder.server.calls)
    for shared, outcome in [("word " * 1000, None), ("word " * 60, "too-long"), ("字" * 300, "too-long")]:
        for ending in ["what", "why", "how", "when", "where", "who"]:
            assert await asker.comparison(f"refunds: {shared}{ending}") == outcome
        assert (await asker.ask_exactly(f"refunds: {shared}what")).outcome == "hit"
    parts = [{"type": "text", "text": "refunds: this"}, {"type": "image_url", "image_url": {"url": "a"}}]
    assert await asker.comparison({"question": parts}) is None
    assert len(embedder.server.calls) == embedded


async def test_a_time_sensitive_question_and_a_refetch_are_not_compared(asker):
    asker = asker.on("timely")
    await asker.until_hit("refunds")
    assert await asker.comparison("refunds: right now") is None
    assert await asker.comparison("refunds: afresh", headers={"cache-control": "no-cache"}) is None


async def test_one_tenant_cannot_open_anothers_rule(asker):
    other = Asker(asker.gateway)
    await asker.until_hit("refunds")
    assert {(await other.ask("refunds")).outcome for _ in range(8)} == {"miss"}
    assert await other.gauge("open_share") == 0
    assert await asker.gauge("open_share") > 0


async def test_shadow_mode_reports_the_estimate_and_serves_nothing(asker, origin):
    asker = asker.on("shadow")
    hits = await asker.count("comparisons", outcome="hit")

    async def would_have_hit():
        reply = await asker.ask("refunds")
        assert (reply.json["call"], reply.outcome) == (len(origin.calls), None)
        return await asker.count("comparisons", outcome="hit") > hits

    await eventually(would_have_hit, seconds=60)
    assert 0 < await asker.gauge("mismatch_bound") < 1
    assert (await asker.outlook())["share_served"] > 0


async def test_bridges_share_questions_and_evidence_in_a_cluster(site, origin, embedder):
    redis = await site.stack.redis("cluster-enabled yes", f"cluster-port {free_port()}")
    redis.client.execute_command("CLUSTER", "ADDSLOTSRANGE", 0, 16383)
    await eventually(lambda: "'ok'" in str(redis.client.cluster("info")))
    one_route, flag = policy(routes=[similar_route("ask")]), f"--embeddings={embedder.url}"
    gateways = await asyncio.gather(*(site.stack.up(one_route, flag, redis=redis) for _ in range(2)))
    first, second = (Asker(gateway, "{odd}name") for gateway in gateways)
    await first.until_hit("refunds")
    assert await second.comparison("refunds: in other words") in CANDIDATE
    assert await second.gauge("mismatch_bound") < 0.5
    assert (await second.outlook())["open"]
    for gateway in gateways:
        await site.stack.down(gateway)
