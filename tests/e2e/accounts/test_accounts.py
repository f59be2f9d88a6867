"""Budgets, usage and tenants' settings, on two gateways that share a Redis."""

import asyncio
import csv
import io
from collections import Counter
from datetime import datetime, timedelta
from decimal import Decimal
from urllib.parse import quote
from zoneinfo import ZoneInfo

import openai
import pytest
import pytest_asyncio
from harness import Answer, Backend, eventually, ragweir
from harness.billing import POLICY, Customer, completion
from harness.stack import Stack
from harness.tenant import new_tenant
from harness.wire import CHAT, DONE, chat_chunk, event, sse

pytestmark = pytest.mark.asyncio(loop_scope="session")

ZONE = ZoneInfo("Asia/Kathmandu")


@pytest_asyncio.fixture(scope="module", loop_scope="session")
async def site(tmp_path_factory):
    async with Backend() as backend, Stack(tmp_path_factory.mktemp("accounts"), backend) as stack:
        stack.server = await stack.redis()
        stack.gateways = [await stack.up(POLICY, redis=stack.server) for _ in range(2)]
        yield stack


@pytest.fixture
def origin(site):
    site.backend.reset()
    site.backend.default = completion()
    return site.backend


@pytest.fixture
def customers(site, origin):
    name = new_tenant()
    return [Customer(gateway, name) for gateway in site.gateways]


async def test_two_hundred_parallel_calls_spend_no_more_than_a_budget_for_ten(origin, customers):
    origin.default = completion(gate=(gate := asyncio.Event()))
    calls = [asyncio.create_task(customers[number % 2].chat(number)) for number in range(200)]
    await eventually(lambda: sum(call.done() for call in calls) + len(origin.calls) == 200)
    gate.set()
    replies = await asyncio.gather(*calls)
    assert Counter(reply.status for reply in replies) == {200: 10, 429: 190}
    held = next(reply for reply in replies if reply.status == 429)
    assert (held.json["error"]["code"], "x-should-retry" in held.headers) == ("insufficient_quota", False)

    one, two = customers
    await one.spent("1")
    spent = await two.chat("another")
    assert (spent.status, spent.json["error"]["code"]) == (429, "insufficient_quota")
    assert spent.headers["x-should-retry"] == "false"
    ends = (datetime.now(ZONE) + timedelta(seconds=int(spent.headers["retry-after"]) + 1)).astimezone(ZONE)
    assert (ends.day, ends.hour, ends.minute) == (1, 0, 0)
    assert (await two.chat(origin.calls[0].json["messages"][0]["content"])).outcome == "hit"

    (row,) = await one.rows(202)
    assert row == {
        **{"day": str(datetime.now(ZONE).date()), "tenant": one.name, "route": "chat", "model": "m"},
        **{"requests": 202, "hits": 1, "refused": 191, "input_tokens": 200, "output_tokens": 1000},
        **{"spend": 1, "saved": Decimal("0.1"), "estimated_spend": 0, "prompt_cache_saved": 0},
        **{"cached_tokens": 0, "cache_write_tokens": 0, "reasoning_tokens": 0, "failed": 0},
    }
    (refusal,) = (await two.account())["refusals"]
    assert (refusal["code"], refusal["limit"], refusal["count"]) == ("insufficient_quota", "month", 191)


async def test_the_official_client_does_not_retry_a_spent_budget(origin, customers):
    one, _ = customers
    await one.chat()
    await one.spent("0.1")
    client = openai.AsyncOpenAI(
        base_url=f"http://{one.gateway.listen}", api_key="k", default_headers={"x-tenant-id": one.name}
    )
    with pytest.raises(openai.RateLimitError) as refusal:
        await client.post("/chat", body={"model": "m", "max_tokens": 1000}, cast_to=object)
    await client.close()
    assert (refusal.value.code, (await one.rows(2))[0]["requests"]) == ("insufficient_quota", 2)


async def test_a_stream_is_priced_by_its_answers_model_and_kinds_and_a_failure_is_free(origin, customers):
    one, two = customers
    usage = {"prompt_tokens": 1000, "completion_tokens": 500, "total_tokens": 1500}
    usage |= {
        "prompt_tokens_details": {"cached_tokens": 600},
        "completion_tokens_details": {"reasoning_tokens": 100},
    }
    chunks = [
        chat_chunk(content="A dam."),
        chat_chunk("stop"),
        event({**CHAT, "choices": [], "usage": usage}),
    ]
    origin.script(
        sse(*(chunk.replace(b'"m"', b'"small-2027-01"') for chunk in chunks), DONE), Answer(status=500)
    )
    await one.chat(stream=True)
    assert (await one.chat("fails")).status == 500
    assert (await two.chat(stream=True)).outcome == "hit"
    # 400 x 0.15 + 600 x 0.075 + 400 x 0.6 + 100 x 1.2, in millionths.
    await one.spent("0.000465")
    rows = {
        row["model"]: (row["requests"], str(row["spend"]), str(row["saved"])) for row in await one.rows(3)
    }
    assert rows == {"m": (1, "0", "0"), "small-2027-01": (2, "0.000465", "0.000465")}


async def test_a_model_with_no_price_is_never_free(origin, customers):
    one, _ = customers
    for model in ("unknown", None):
        refused = await one.chat(model=model)
        assert (refused.status, refused.json["error"]["code"]) == (400, "model_not_priced")
    assert (await one.ask("chat", b'{"model": "m", "model": "unknown"}')).status == 400
    assert not origin.calls
    origin.default = completion(model="unknown")
    assert (await one.chat()).status == 200
    await one.spent("0.1")


async def test_a_client_that_leaves_is_charged_its_time_and_holds_nothing(origin, customers):
    one, _ = customers
    origin.default = completion(gate=asyncio.Event())
    call = asyncio.create_task(one.chat())
    await eventually(lambda: origin.calls)
    assert (await one.account())["limits"]["month"]["held"] == Decimal("0.1")
    await asyncio.sleep(0.2)
    call.cancel()
    totals = await one.totals(1)
    # Other tests' calls have set this model's pace.
    assert 0 < totals["spend"] == totals["estimated_spend"] <= Decimal("0.1")
    await one.spent(str(totals["spend"]))


async def test_budgets_count_tokens_for_each_user_requests_and_all_tenants(site, origin, customers):
    one, two = customers
    origin.default = completion(output=480)
    statuses = [(await one.chat(n, "per-user", {"x-user": user})).status for n, user in enumerate("aaab")]
    assert statuses == [200, 200, 429, 200]

    origin.default = completion()
    assert [(await one.chat(n, "trial")).status for n in range(5)] == [200] * 5
    assert [(await one.chat(text, "counted")).status for text in "aab"] == [200] * 3
    await one.spent("3", "calls")
    assert [(await two.chat(text, "counted")).status for text in "ca"] == [429, 200]

    others = [Customer(site.gateways[0], new_tenant()) for _ in range(3)]
    assert [(await other.chat(route="shared")).status for other in others] == [200, 200, 429]
    await others[2].spent("0")
    await others[2].spent("0.2", "house")


async def test_settings_are_in_force_on_every_gateway_within_a_second_and_logged(customers):
    one, two = customers
    await two.until("hit", "chat", {"model": "m", "max_tokens": 1})
    path = f"tenants/{one.name}"
    await one.gateway.api(path, {"suspended": True})
    await asyncio.sleep(1)
    refused = await two.ask("chat", {"model": "m", "max_tokens": 1})
    assert (refused.status, refused.json["error"]["code"]) == (403, "tenant_suspended")

    put = await one.gateway.api(path, {"plan": "pro", "limits": {"rpm": {"requests": "2/day"}}})
    assert (put["suspended"], put["limits"]["month"]["amount"], put["limits"]["rpm"]["seconds"]) == (
        False,
        80,
        86400,
    )
    await asyncio.sleep(1)
    assert [(await two.chat(n, max_tokens=5000)).status for n in range(3)] == [200, 200, 429]
    assert (await two.account())["limits"]["rpm"]["left"] == 0

    assert (await two.gateway.api(path, method="DELETE"))["settings"] is None
    await asyncio.sleep(1)
    assert (await one.chat("dear", max_tokens=5000)).status == 400
    logs = "".join(customer.gateway.process.log for customer in customers).splitlines()
    assert sum("changed a tenant's settings" in line and f'"{one.name}"' in line for line in logs) == 3


async def test_changes_of_two_operators_both_hold_and_a_renamed_limit_stops_no_suspension(site, customers):
    one, two = customers
    path, changes = f"tenants/{one.name}", [{"plan": "pro"}, {"limits": {"month": {"spend": 3}}}]
    changes += [{"limits": {"calls": {"requests": 9}}}, {"suspended": True}]
    await asyncio.gather(*(customers[n % 2].gateway.api(path, c, "PATCH") for n, c in enumerate(changes)))
    limits = {"month": {"spend": 3}, "calls": {"requests": 9}}
    assert (await two.account())["settings"] == {"plan": "pro", "limits": limits, "suspended": True}

    site.server.client.hset("ragweir:settings:{all}:values", one.name, '1{"limits":{"gone":{"spend":1}}}')
    assert ragweir("tenant", "--admin", one.gateway.admin, one.name, "--suspend").returncode == 0
    assert (await one.account())["settings"] == {"limits": {"gone": {"spend": 1}}, "suspended": True}


async def test_a_change_to_a_tenant_that_was_never_seen_says_so(customers):
    one, _ = customers
    command = ("tenant", "--admin", one.gateway.admin, one.name)
    done = ragweir(*command, "--plan=pro")
    assert (done.returncode, "no request of the tenant" in done.stderr) == (0, True)
    await one.chat()
    await one.rows(1)
    assert (ragweir(*command, "--suspend").stderr, (await one.account())["plan"]) == ("", "pro")


async def test_usage_that_a_budget_may_rest_on_cannot_be_deleted(site):
    gateway = site.gateways[0]
    assert await gateway.api("usage", method="DELETE", before="2020-01") == {"deleted": []}
    for month in ["9000-01", "January"]:
        refusal = await gateway.http.delete(f"http://{gateway.admin}/v1/usage?before={month}")
        assert (refusal.status_code, "before: " in refusal.text) == (400, True)


@pytest.mark.parametrize(
    ("body", "named"),
    [
        (b'{"plan": "gold"}', "gold"),
        (b'{"limits": {"mnoth": "unlimited"}}', "write `month`"),
        (b'{"limits": {"month": {"spend": -5}}}', "limits.month"),
        (b'{"limits": {"month": {"spend": "lots"}}}', "not an amount"),
        (b'{"limits": {"month": {"requests": 5}}}', "write `spend`"),
        (b'{"limits": {"house": {"spend": 5}}}', "all tenants share"),
        (b'{"suspended": "yes"}', "suspended"),
        (b'{"suspend": true}', "write `suspended`"),
        (b"[]", "body"),
    ],
)
async def test_wrong_settings_are_named_and_change_nothing(customers, body, named):
    one, _ = customers
    await one.gateway.api(f"tenants/{one.name}", {"plan": "pro"})
    refusal = await one.gateway.http.put(f"http://{one.gateway.admin}/v1/tenants/{one.name}", content=body)
    assert (refusal.status_code, named in refusal.json()["error"]["message"]) == (400, True), refusal.text
    assert (await one.account())["settings"] == {"plan": "pro"}


@pytest.mark.parametrize(
    "query",
    [
        "from=2027-02-29",
        "to=yesterday",
        "from=2027-02-02&to=2027-02-01",
        "format=xml",
        "after=x",
        "tennant=a",
    ],
)
async def test_a_wrong_query_for_usage_is_named(site, query):
    gateway = site.gateways[0]
    refusal = await gateway.http.get(f"http://{gateway.admin}/v1/usage?{query}")
    assert (refusal.status_code, query.split("=")[0] in refusal.text) == (400, True)


async def test_names_stay_text_in_the_export_the_terminal_and_a_path(site, origin):
    gateway, name, model = site.gateways[0], '=1+1,"a/b" %', "@SUM(A1)\x1b[2J" + "x" * 500
    customer = Customer(gateway, name)
    await customer.chat(model=model)
    await customer.rows(1)
    export = await gateway.http.get(
        f"http://{gateway.admin}/v1/usage", params={"format": "csv", "tenant": name}
    )
    (row,) = csv.DictReader(io.StringIO(export.text))
    assert (row["tenant"], row["model"], row["refused"]) == (
        f"'{name}",
        "'" + model[:128].replace("\x1b", "?"),
        "1",
    )
    assert (await gateway.api(f"tenants/{quote(name, safe='')}"))["refusals"][0]["code"] == "model_not_priced"
    printed = ragweir("usage", "--admin", gateway.admin, "--tenant", name, "--format", "CSV").stdout
    assert printed.splitlines() == export.text.splitlines()
    assert "model_not_priced" in ragweir("tenant", "--admin", gateway.admin, name).stdout
    assert (await gateway.api("usage", tenant=name, to="2020-01-31"))["rows"] == []


async def test_no_cell_is_a_formula_where_semicolons_separate(site, origin):
    customer = Customer(site.gateways[0], "x;=1+1;")
    await customer.chat()
    await customer.rows(1)
    export = ragweir("usage", "--admin", customer.gateway.admin, "--tenant", customer.name, "--format=csv")
    assert export.stdout.splitlines()[1].split(";")[1] == "'=1+1"


async def test_usage_is_paged_and_the_export_is_whole(site, origin):
    # Enough for a second page, wherever the other tests' tenants put the end of the first.
    gateway, names = site.gateways[1], [f"paged-{number:02}" for number in range(90)]
    for name in names:
        await asyncio.gather(*(Customer(gateway, name).chat(model=f"invented-{n}") for n in range(18)))
    await asyncio.gather(*(Customer(gateway, name).rows(18) for name in names))
    pages = [await gateway.api("usage")]
    while pages[-1]["next"]:
        pages.append(await gateway.api("usage", after=pages[-1]["next"]))
    paged = [
        (row["tenant"], row["model"]) for page in pages for row in page["rows"] if row["tenant"] in names
    ]
    assert (len(pages), len(paged), len(set(paged))) == (2, 1620, 1620)
    export = ragweir("usage", "--admin", gateway.admin, "--format=csv").stdout
    assert [
        (row["tenant"], row["model"]) for row in csv.DictReader(io.StringIO(export)) if row["tenant"] in names
    ] == paged
    pages = [await gateway.api("tenants")]
    while pages[-1]["next"]:
        pages.append(await gateway.api("tenants", after=pages[-1]["next"]))
    listed = [one for page in pages for one in page["tenants"]]
    assert [one["tenant"] for one in listed if one["tenant"] in names] == names


async def test_the_commands_show_and_change_what_the_api_does(origin, customers):
    one, _ = customers
    origin.script(Answer(status=418))
    await one.chat()
    await one.chat("again")
    await one.spent("0.1")

    def run(command, *flags):
        done = ragweir(command, "--admin", one.gateway.admin, *flags)
        return [line.split() for line in (done.stdout + done.stderr).splitlines()]

    run("tenant", one.name, "--plan", "pro", "--limit", "rpm=5/min", "--suspend")
    shown = run("tenant", one.name, "--limit", "month=12.50", "--resume")
    assert ["month", "12.5", "spend", "each", "month", "12.4"] in [line[:6] for line in shown]
    limits = {"rpm": {"requests": "5/min"}, "month": {"spend": "12.50"}}
    assert (await one.account())["settings"] == {"plan": "pro", "limits": limits}
    assert "amount." in run("tenant", one.name, "--limit", "month=-1")[0]
    run("tenant", one.name, "--reset")
    assert (await one.account())["settings"] is None

    assert run("usage", "--tenant", one.name)[1][1:] == [
        one.name,
        "chat",
        "m",
        "2",
        "0",
        "0",
        "20",
        "100",
        "0.1",
        *["0", "0", "0", "0", "1", "0", "0"],
    ]
    await eventually(lambda: ["status", "answer", "chat", "1"] in run("status"))
    await eventually(lambda: "does not persist each change" in one.gateway.process.log)


async def test_the_page_is_served_and_only_it_may_call_from_a_browser(site):
    gateway = site.gateways[0]
    page = await gateway.http.get(f"http://{gateway.admin}/")
    assert "default-src 'none'" in page.headers["content-security-policy"]
    assert "<title>ragweir</title>" in page.text
    for origin, status in [(f"http://{gateway.admin}", 200), ("http://127.0.0.1:1", 403), ("null", 403)]:
        reply = await gateway.http.put(
            f"http://{gateway.admin}/v1/tenants/a", json={}, headers={"origin": origin}
        )
        assert reply.status_code == status
