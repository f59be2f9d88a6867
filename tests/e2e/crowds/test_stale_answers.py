"""stale_while_revalidate, stale_if_error and hot keys, on two gateways."""

import asyncio

import pytest
from harness import Answer, eventually, policy, ragweir
from harness.crowd import until_open, until_queued
from harness.tenant import route

pytestmark = pytest.mark.asyncio(loop_scope="module")

BACKGROUND = {"refresh_cluster": "ragweir_refresh"}
REVALIDATE = {"stale_while_revalidate": "1m"}
HOT = {"ttl": "2s", "hot": {"hits": 3, "within": "1m"}, **BACKGROUND}
USAGE = {"llm_tokens": ["/usage/total_tokens"]}
POLICY = policy(
    limits={
        "tokens": {"llm_tokens": "1/day", "burst": 1000},
        "requests": {"requests": "1/day", "burst": 1000},
        "gpu": {"concurrent": 1},
    },
    routes=[
        route("background", cache=REVALIDATE | BACKGROUND, answer={"done_when": [{"event": "end"}]}),
        route("foreground", cache=REVALIDATE),
        route("brief", cache={"ttl": "500ms", "stale_while_revalidate": "500ms", "stale_if_error": "500ms"}),
        route("if-error", cache={"stale_if_error": "1m"}),
        route("metered", cache=REVALIDATE | BACKGROUND, limits=["tokens", "requests"], answer=USAGE),
        route("gpu", cache=REVALIDATE | BACKGROUND, limits=["gpu"]),
        route("hot", cache=HOT),
        route("hot-gpu", cache=HOT, limits=["gpu"]),
        route("cooling", cache=HOT | {"ttl": "600ms", "hot": {"hits": 3, "within": "1s"}}),
    ],
)
SHORT_LIVED = Answer(headers={"cache-control": "max-age=1"})


async def go_stale(tenant, route, *questions):
    questions, stored = questions or ["What is a weir?"], f"route.{route}.event.stored"
    before = (await tenant.gateway.counters()).get(stored, 0)
    for question in questions:
        assert (await tenant.ask(route, question)).outcome == "miss"
    # An answer reaches its client before it reaches Redis, and a purge in between would keep it out.
    await tenant.counted(stored, before + len(questions))
    await tenant.gateway.purge(tenant=tenant.name, soft=True)


async def test_a_stale_answer_is_served_to_all_while_one_refresh_runs_in_the_background(origin, near, far):
    gate = asyncio.Event()
    origin.script(SHORT_LIVED, Answer(gate=gate))
    credential = {"authorization": "Bearer secret"}
    await near.ask("background", headers=credential)
    first = await near.until("stale", "background", headers=credential)
    replies = [
        first,
        *await asyncio.gather(*(one.ask("background", headers=credential) for one in [near, far] * 5)),
    ]
    assert {(reply.outcome, reply.json["answer"]) for reply in replies} == {("stale", "answer 1")}

    gate.set()
    for tenant in [near, far]:
        assert (await tenant.until("hit", "background", headers=credential)).json["answer"] == "answer 2"
    asked, refresh = origin.calls
    assert (refresh.method, refresh.path, refresh.body) == (asked.method, asked.path, asked.body)
    for name in ["host", "authorization", "x-tenant-id", "content-type"]:
        assert refresh.headers[name] == asked.headers[name]


async def test_without_a_refresh_cluster_one_request_refreshes_and_the_rest_get_the_stale_answer(
    origin, near, far
):
    await go_stale(near, "foreground")
    origin.default = Answer(gate=asyncio.Event())
    refreshing = near.start("foreground")
    await eventually(lambda: len(origin.calls) == 2)
    replies = await asyncio.gather(*(tenant.ask("foreground") for tenant in [near, far] * 5))
    assert {(reply.outcome, reply.json["answer"]) for reply in replies} == {("stale", "answer 1")}
    origin.default.gate.set()
    assert (await refreshing).json["answer"] == "answer 2"
    assert (await far.until("hit", "foreground")).json["answer"] == "answer 2"
    assert len(origin.calls) == 2


async def test_a_background_refresh_stores_a_whole_stream_and_no_cut_one(origin, near):
    await go_stale(near, "background")
    whole = [b"data: new\n\n", b"event: end\n\n"]
    origin.script(Answer(chunks=whole[:1], cut=True), Answer(chunks=whole[:1]), Answer(chunks=whole))
    hit = await near.until("hit", "background")
    assert (hit.body, hit.headers["content-type"]) == (b"".join(whole), "text/event-stream")
    assert len(origin.calls) == 4


async def test_a_failing_backend_is_not_asked_for_a_refresh_by_every_stale_hit(origin, near):
    await go_stale(near, "background")
    origin.default = Answer(status=500)
    started = asyncio.get_running_loop().time()
    for _ in range(40):
        assert (await near.ask("background")).outcome == "stale"
    await eventually(lambda: len(origin.calls) > 1)
    seconds = asyncio.get_running_loop().time() - started
    refreshes, origin.default = len(origin.calls) - 1, Answer()
    await near.until("hit", "background")
    assert refreshes <= 2 + 2 * seconds


async def test_a_refresh_that_is_denied_ends_stale_serving(origin, near, far):
    await go_stale(near, "background")
    origin.default = Answer(status=403)
    assert (await near.ask("background")).outcome == "stale"
    for tenant in [near, far]:
        assert (await tenant.until("miss", "background")).status == 403


async def test_nothing_is_served_past_its_stale_lifetime(origin, near):
    origin.script(Answer(), Answer(status=503))
    await near.ask("brief")
    # Longer than its ttl and both stale lifetimes.
    await asyncio.sleep(1.6)
    assert (await near.ask("brief")).status == 503


async def test_a_stale_answer_stands_in_for_errors_but_not_for_other_statuses(origin, near, far):
    await go_stale(near, "if-error")
    for tenant, status, body in [(near, 500, b""), (far, 503, None), (near, 504, None), (far, 429, None)]:
        origin.script(Answer(body, status=status))
        reply = await tenant.ask("if-error", http2=tenant is far)
        assert (reply.status, reply.json["answer"]) == (200, "answer 1")
        assert reply.headers["cache-status"] == f"ragweir; fwd=stale; fwd-status={status}"
    origin.script(Answer(status=400))
    assert (await near.ask("if-error")).status == 400
    assert (await near.ask("if-error")).json["answer"] == "answer 7"


async def test_a_crowd_behind_a_failing_backend_gets_the_stale_answer(crowd, origin, near):
    await go_stale(near, "if-error")
    origin.default = Answer(status=500)
    waiting = await crowd("if-error", origin.default)
    replies = [*await waiting.released(), await waiting.filler]
    assert {(reply.outcome, reply.json["answer"]) for reply in replies} == {("stale-if-error", "answer 1")}
    assert len(origin.calls) == 3


@pytest.mark.parametrize("denial", [401, 403])
async def test_after_a_denial_the_stale_answer_is_never_served(origin, near, far, denial):
    await go_stale(near, "if-error")
    origin.script(Answer(status=denial))
    origin.default = Answer(status=500)
    assert (await near.ask("if-error")).status == denial
    assert [(await tenant.ask("if-error")).status for tenant in [near, far]] == [500, 500]


async def test_a_hard_purge_voids_stale_answers(origin, near, far):
    await near.ask("background")
    await near.counted("route.background.event.stored")
    await go_stale(near, "if-error")
    origin.default = Answer(status=500)
    assert (await far.ask("background")).outcome == "stale"
    assert (await far.ask("if-error")).outcome == "stale-if-error"
    await near.gateway.purge(tenant=near.name)
    for name in ["background", "if-error"]:
        assert (await far.ask(name)).status in (500, 503)


async def test_a_hard_purge_voids_the_stale_answer_of_a_refresh_under_way(fleet, origin, near, far):
    await go_stale(near, "background")
    gate = asyncio.Event()
    origin.script(Answer(gate=gate))
    assert (await near.ask("background")).outcome == "stale"
    await eventually(lambda: len(origin.calls) == 2)
    await far.gateway.purge(tenant=near.name)
    refreshes = await near.gateway.statistic("downstream_rq_active")
    later = [near.start("background"), far.start("background")]
    await until_open(near.gateway, refreshes + 1)
    await until_queued(fleet.redis)
    gate.set()
    assert [(await task).json["answer"] for task in later] == ["answer 3"] * 2


async def test_a_refresh_is_charged_its_tokens_and_is_skipped_without_them(origin, near):
    question = {"question": "q", "max_tokens": 400}
    origin.default = Answer({"usage": {"total_tokens": 350}})
    await go_stale(near, "metered", question)
    asked = 1

    async def is_charged():
        nonlocal asked
        asked += 1
        reply = await near.ask("metered", question)
        return (reply.outcome, reply.headers["x-ratelimit-remaining-tokens"]) == ("hit", "300") and reply

    # It is no request of the tenant's.
    assert int((await eventually(is_charged)).headers["x-ratelimit-remaining-requests"]) == 1000 - asked

    await near.gateway.purge(tenant=near.name, soft=True)
    assert (await near.ask("metered", question)).outcome == "stale"
    await near.counted("route.metered.event.refresh-skipped")
    assert len(origin.calls) == 2


async def test_a_refresh_holds_a_slot(origin, near):
    await go_stale(near, "gpu")
    origin.default = Answer(gate=asyncio.Event())
    assert (await near.ask("gpu")).outcome == "stale"
    await eventually(lambda: len(origin.calls) == 2)
    assert (await near.ask("gpu", "another")).status == 429
    origin.default.gate.set()
    await near.until("miss", "gpu", "another")


async def test_a_worker_runs_at_most_sixteen_refreshes_at_once(origin, near):
    questions = [f"question {number}" for number in range(20)]
    await go_stale(near, "background", *questions)
    origin.default = Answer(gate=asyncio.Event())
    assert [(await near.ask("background", question)).outcome for question in questions] == ["stale"] * 20
    await near.counted("route.background.event.refresh-skipped", 4)
    await eventually(lambda: len(origin.calls) >= 36)
    assert len(origin.calls) == 36
    origin.default.gate.set()
    await near.until("hit", "background", questions[-1])


async def listed_as_hot(tenant):
    """The hits, the tenant and the route in each row that `ragweir hot` prints."""
    flags = ["--admin", tenant.gateway.admin, "--tenant", tenant.name]
    printed = await asyncio.to_thread(ragweir, "hot", *flags)
    assert printed.returncode == 0, printed.stderr
    assert "secret" not in printed.stdout
    return [line.split()[:3] for line in printed.stdout.splitlines()[1:]]


async def until_listed(tenant, *hits):
    async def are_listed():
        return await listed_as_hot(tenant) == [[str(count), tenant.name, "hot"] for count in hits]

    await eventually(are_listed, every=0.2)


async def test_a_hot_key_is_refreshed_unasked_and_listed_with_the_hits_of_both_gateways(origin, near, far):
    await near.ask("hot", "a cold question")
    for tenant in [near, far] * 4:
        await tenant.ask("hot", "a secret question")
    await eventually(lambda: len(origin.calls) >= 4)
    assert {call.body for call in origin.calls[1:]} == {origin.calls[1].body}
    assert (await far.ask("hot", "a secret question")).outcome in ("hit", "collapsed")
    await until_listed(near, 9)


async def test_a_hot_key_that_the_backend_refuses_is_dropped_and_not_sent_again(origin, near):
    for question in ["kept"] * 3 + ["refused"] * 4:
        await near.ask("hot", question)
    await until_listed(near, 4, 3)

    def sent(question):
        return sum(call.json["question"] == question for call in origin.calls)

    origin.reset()
    origin.default = lambda call: Answer(status=401 if call.json["question"] == "refused" else 200)
    # A refusal also bars refreshes for a few seconds, so a count of calls alone would prove little.
    await until_listed(near, 3)
    refreshes = sent("kept")
    await eventually(lambda: sent("kept") > refreshes)
    assert sent("refused") == 1


async def test_a_hot_refresh_waits_for_a_slot(origin, near):
    origin.script(Answer(), holder := Answer(gate=asyncio.Event()))
    origin.default = Answer(status=401)
    await near.ask("hot-gpu")

    async def holds_the_slot():
        call = near.start("gpu")
        await eventually(lambda: call.done() or len(origin.calls) == 2)
        return not call.done() and call

    holding = await eventually(holds_the_slot)
    for _ in range(2):
        await near.ask("hot-gpu")
    await near.counted("route.hot-gpu.event.refresh-skipped")
    assert len(origin.calls) == 2
    holder.gate.set()
    await holding
    await eventually(lambda: len(origin.calls) == 3)


async def test_a_key_that_cools_is_no_longer_refreshed(origin, near):
    async def is_refreshed():
        await near.ask("cooling")
        return (await near.gateway.counters()).get("route.cooling.event.hot-refresh")

    await eventually(is_refreshed)
    # A count is gone within two windows.
    await asyncio.sleep(2.2)
    calls = len(origin.calls)
    # Two lifetimes, each of which would bring a refresh.
    await asyncio.sleep(1.2)
    assert len(origin.calls) == calls
    assert (await near.ask("cooling")).outcome == "miss"
