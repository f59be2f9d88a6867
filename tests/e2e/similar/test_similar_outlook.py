"""What an operator is told of a rule that is still learning, and what an upgrade keeps."""

import pytest
from harness.embedder import Asker

pytestmark = pytest.mark.asyncio(loop_scope="session")

TALLIES = "ragweir:similar:*:tally:*"


async def test_the_outlook_says_when_a_rule_will_open_and_what_other_limits_serve(asker, embedder):
    asker, centre = asker.on("strict"), embedder.near_topic("refunds")
    embedder.vector = lambda _: centre
    assert await asker.outlook() is None
    await asker.ask("refunds")
    assert (await asker.outlook())["questions_to_open"] is None
    for _ in range(23):
        await asker.ask("refunds")

    outlook = await asker.outlook()
    to_open, alternatives = outlook.pop("questions_to_open"), outlook.pop("alternatives")
    assert outlook == {
        "route": "strict",
        "max_mismatch": 0.05,
        "open": False,
        "questions": 24,
        "share_served": 0,
    }
    # It takes 32 right predictions, of which about 21 are made.
    assert 11 <= to_open <= 20
    assert 11 <= await asker.gauge("questions_to_open") <= 20
    assert [(other["max_mismatch"], other["open"]) for other in alternatives] == [
        (0.01, False),
        (0.02, False),
        (0.1, True),
    ]
    assert alternatives[0]["questions_to_open"] > alternatives[1]["questions_to_open"] > to_open
    assert alternatives[2]["questions_to_open"] == 0
    assert 0.5 < alternatives[2]["share_served"] < 21 / 24
    assert await Asker(asker.gateway, route="strict").outlook() is None

    await asker.until_hit("refunds")
    outlook = await asker.outlook()
    assert (outlook["open"], outlook["questions_to_open"]) == (True, 0)
    assert outlook["questions"] <= 24 + to_open + 10
    assert await asker.gauge("share_served") == pytest.approx(outlook["share_served"])


async def test_the_outlook_needs_one_tenant_and_survives_damage(asker, site):
    url = f"http://{asker.gateway.admin}/v1/similar"
    for query in ["", "?tenant=", "?tenant=*", "?tenant=acme&route=ask"]:
        assert (await asker.gateway.http.get(url + query)).status_code == 400, query
    others = set(site.redis.keys("ragweir:similar:*"))
    await asker.ask("refunds")
    for key in set(site.redis.keys("ragweir:similar:1:[rt]*")) - others:
        site.redis.set(key, "junk")
        assert await asker.outlook() is None
        await asker.ask("refunds")
        await asker.ask("refunds")
        assert (await asker.outlook())["questions"] >= 1


async def test_stored_counts_serve_unless_they_are_of_the_retired_scale(asker, site):
    asker, others = asker.on("strict"), set(site.redis.keys(TALLIES))
    for _ in range(3):
        await asker.ask("refunds")
    await asker.index(site.redis, 3)
    (tally,) = set(site.redis.keys(TALLIES)) - others
    for levels, is_open in [(range(32), False), (range(32, 64), True)]:
        site.redis.delete(tally)
        counts = {f"{level}:{name}": 10 for level in levels for name in ["seen", "checked"]}
        site.redis.hset(tally, mapping={"age": 320, **counts})

        outcomes = {(await asker.ask("refunds")).outcome for _ in range(6)}
        assert ("hit" in outcomes) == is_open
        assert (await asker.outlook())["open"] == is_open
