"""The charge is the provider's bill, and what is not exact says so."""

import asyncio
import gzip
import json
from decimal import Decimal

import anthropic
import openai
import pytest
import pytest_asyncio
from harness import Answer, Backend, billing_provider, eventually, policy, ragweir
from harness.billing import Customer, chat_route, completion
from harness.stack import Stack
from harness.tenant import new_tenant, route
from harness.wire import chat_chunk, chat_request, event, message, response, sse, typed

pytestmark = pytest.mark.asyncio(loop_scope="session")

# A thousand tokens cost as many thousandths as their price says.
PRICES = [
    {"model": "*", "input": 70, "output": 700},
    {"model": "m", "input": 0, "output": 1000},
    {"model": "reader", "input": 10, "output": 0},
    {"model": "big-*", "input": 30},
    {
        "model": "big-one",
        **{"input": 1, "cached_input": 0.1, "output": 10, "audio_input": 40, "audio_output": 80},
        "long_prompt": {"above": 200_000, "input": 2, "output": 15},
        "tiers": {"priority": {"input": 3, "output": 20}, "fast": {"input": 6, "output": 60}},
        "tools": {"web_search": 0.01, "file_search": 0.0025},
    },
    {"model": "plain", "input": 2, "output": 8},
]
GEMINI = "/v1beta/models/big-one:"
POLICY = policy(
    prices=PRICES,
    limits={
        "month": {"spend": 1, "each": "month"},
        "ample": {"spend": 1000, "each": "month"},
        "tpm": {"llm_tokens": "1/day", "burst": 100_000, "cached_input": "10%"},
        "tpd": {"llm_tokens": 100_000, "each": "day", "cached_input": "0%"},
    },
    routes=[
        chat_route("chat", "month"),
        chat_route("ample", "ample"),
        chat_route("weighed", "tpm", "tpd"),
        route("responses", api="openai-responses", limits=["ample"]),
        route("messages", api="anthropic-messages", limits=["ample"]),
        route("batches", api="anthropic-messages", limits=["ample"], cache=None),
        route("search"),
        route("gemini", api="gemini", limits=["ample"]) | {"match": {"prefix": "/v1beta/models"}},
    ],
)


@pytest_asyncio.fixture(scope="module", loop_scope="session")
async def site(tmp_path_factory):
    async with Backend() as backend, Stack(tmp_path_factory.mktemp("bill"), backend) as stack:
        routes = [
            route | {"limits": ["ample"], "name": f"v1-{route['name']}"}
            for route in billing_provider.POLICY["routes"]
        ]
        yield (
            await stack.up(
                POLICY | {"prices": PRICES + billing_provider.PRICES[1:], "routes": POLICY["routes"] + routes}
            ),
            backend,
        )


@pytest.fixture
def origin(site):
    site[1].reset()
    return site[1]


@pytest.fixture
def acme(site):
    return Customer(site[0], new_tenant())


def chat(model="big-one", prompt=1000, given=(), made=(), **fields):
    answer = completion(1000, prompt, model).body | fields
    answer["usage"] |= {"prompt_tokens_details": dict(given), "completion_tokens_details": dict(made)}
    return "ample", answer


def claude(**usage):
    counts = {"input_tokens": 1000, "output_tokens": 1000} | usage
    return "messages", message([{"type": "text", "text": "A low dam."}], "end_turn", **counts) | {
        "model": "big-one"
    }


def responses(*items):
    whole = response(
        model="big-one", usage={"input_tokens": 1000, "output_tokens": 1000, "total_tokens": 2000}
    )
    return "responses", whole | {"output": [*items, *whole["output"]]}


def gemini(usage=(), **candidate):
    content = {"parts": [{"text": "A low dam."}], "role": "model"}
    counts = {"promptTokenCount": 1000, "candidatesTokenCount": 400, "thoughtsTokenCount": 600}
    return {
        "candidates": [{"content": content, "finishReason": "STOP"} | candidate],
        "usageMetadata": counts | {"totalTokenCount": 2000} | dict(usage),
    }


def run(kind, **fields):
    return {"type": kind, "input_tokens": 1000, "output_tokens": 1000} | fields


SEARCH, PAGE = ({"type": "web_search_call", "action": {"type": kind}} for kind in ("search", "open_page"))
AUDIO = {
    "promptTokensDetails": [{"modality": "TEXT", "tokenCount": 900}, {"tokenCount": 100, "modality": "AUDIO"}]
}
GENERATE = GEMINI[1:] + "generateContent"
BILLS = {
    "a name before a pattern": (chat(), "0.011", "0"),
    "a dated name": (chat("big-one-2026-07-18"), "0.011", "0"),
    "a name dated as Anthropic does": (chat("BIG-ONE-20260514"), "0.011", "0"),
    "a pattern": (chat("big-two"), "0.06", "0"),
    "the request's model before a bare star": (chat("internal"), "0.011", "0"),
    "a prompt at the step": (chat(prompt=200_000), "0.21", "0"),
    "a prompt above it": (chat(prompt=200_001), "0.415002", "0"),
    "a tier": (chat(service_tier="priority"), "0.023", "0"),
    "a tier's cached input": (
        chat(service_tier="priority", given={"cached_tokens": 1000}),
        "0.0203",
        "0.0003",
    ),
    "a tier's long prompt": (chat(service_tier="priority", prompt=300_000), "1.83", "1.83"),
    "a cheaper tier with no price": (chat(service_tier="flex"), "0.011", "0.011"),
    "an unknown tier": (chat(service_tier="turbo"), "0.066", "0.066"),
    "audio": (chat(given={"audio_tokens": 500}, made={"audio_tokens": 500}), "0.0655", "0"),
    "a speed": (claude(speed="fast", service_tier="standard"), "0.066", "0"),
    "cache writes with no price": (
        claude(cache_creation_input_tokens=3000, cache_creation={"ephemeral_1h_input_tokens": 1000}),
        "0.0155",
        "0.0045",
    ),
    "searches by their count": (claude(server_tool_use={"web_search_requests": 3}), "0.041", "0"),
    "an advisor": (claude(iterations=[run("message"), run("advisor_message", model="plain")]), "0.021", "0"),
    "runs that are each short": (claude(iterations=[run("message", input_tokens=150_000)] * 2), "0.32", "0"),
    "searches by their items": (responses(SEARCH, PAGE, SEARCH, {"type": "file_search_call"}), "0.0335", "0"),
    "a tool with no price": (responses({"type": "image_generation_call"}), "0.011", "0.011"),
    "a model that always searches": (chat("big-search-preview"), "0.06", "0.06"),
    "what a search has found": (
        (
            GENERATE,
            gemini(
                {"toolUsePromptTokenCount": 9000, "totalTokenCount": 11_000},
                groundingMetadata={"webSearchQueries": ["a"]},
            ),
        ),
        "0.021",
        "0",
    ),
    "thoughts, and a model in the path": ((GENERATE, gemini()), "0.011", "0"),
    "audio among modalities": ((GENERATE, gemini(AUDIO)), "0.0149", "0"),
    "grounding": ((GENERATE, gemini(groundingMetadata={"webSearchQueries": ["a", "b"]})), "0.031", "0"),
}


@pytest.mark.parametrize(("exchange", "spend", "estimated"), BILLS.values(), ids=list(BILLS))
async def test_a_call_costs_what_its_provider_bills_and_a_hit_saves_as_much(
    origin, acme, exchange, spend, estimated
):
    path, answer = exchange
    origin.default = Answer(answer)
    asked = {"contents": []} if path == GENERATE else chat_request(model="big-one")
    assert [(await acme.ask(path, asked)).outcome for _ in range(2)] == ["miss", "hit"]
    totals = await acme.totals(2)
    assert [totals[name] for name in ("spend", "saved", "estimated_spend")] == [Decimal(spend)] * 2 + [
        Decimal(estimated)
    ]


async def test_geminis_stream_is_charged_by_its_last_count_and_replayed(origin, acme):
    first = {
        "candidates": [{"content": {"parts": [{"text": "A "}]}}],
        "usageMetadata": {"promptTokenCount": 1000},
    }
    origin.script(
        sse(event(first), event(gemini())),
        Answer([first, gemini(AUDIO, groundingMetadata={"webSearchQueries": ["a"]})]),
    )
    replies = [
        await acme.ask(f"{GEMINI[1:]}streamGenerateContent{query}", {})
        for query in ("?alt=sse", "?alt=sse", "")
    ]
    assert ([reply.outcome for reply in replies], replies[0].body) == (
        ["miss", "hit", "miss"],
        replies[1].body,
    )
    totals = await acme.totals(3)
    assert (str(totals["spend"]), totals["reasoning_tokens"], totals["estimated_spend"]) == (
        "0.0359",
        1200,
        0,
    )


async def test_the_new_columns_come_last_in_the_api_the_csv_and_the_command(origin, acme):
    _, answer = chat(given={"cached_tokens": 300, "cache_write_tokens": 200}, made={"reasoning_tokens": 700})
    origin.script(Answer(answer), Answer(status=500))
    assert [(await acme.chat(number, "ample", model="big-one")).status for number in range(2)] == [200, 500]
    new = ["cached_tokens", "cache_write_tokens", "reasoning_tokens", "failed", "estimated_spend"]
    new, values = [*new, "prompt_cache_saved"], ["300", "200", "700", "1", "0.0002", "0.00027"]
    [row] = await acme.rows(2)
    assert [(name, str(value)) for name, value in row.items()][-6:] == list(zip(new, values, strict=True))
    flags = ("--tenant", acme.name, "--admin", f"http://{acme.gateway.admin}")
    exported = ragweir("usage", *flags, "--format=csv").stdout.splitlines()
    assert [line.split(",")[-6:] for line in exported] == [new, values]
    assert ragweir("usage", *flags).stdout.split()[-6:] == values


async def test_what_has_no_price_or_can_never_fit_is_refused_with_its_cause(origin, acme):
    advisors = [{"type": "advisor_20260301", "model": f"advisor-{number}"} for number in range(9)]
    for path, fields, code, words in [
        ("chat", {"service_tier": "priority"}, "model_not_priced", 'tier "priority"'),
        ("messages", {"speed": "fast"}, "model_not_priced", 'tier "fast"'),
        ("chat", {"web_search_options": {}}, "model_not_priced", 'tool "web_search"'),
        (
            "responses",
            {"tools": [{"type": "image_generation"}]},
            "model_not_priced",
            'tool "image_generation"',
        ),
        ("messages", {"tools": advisors}, "body_unreadable", "over 8"),
        ("batches", {}, "model_not_priced", "a batch"),
        ("chat", {"max_tokens": 1001}, "max_tokens_over_budget", "at most 1000 tokens"),
        ("chat", {"max_tokens": 300, "n": 4}, "max_tokens_over_budget", "at most 250 tokens"),
        ("chat", {"max_tokens": 100, "prompt": ["a"] * 40}, "max_tokens_over_budget", "at most 25 tokens"),
    ]:
        reply = await acme.chat(route=path, **fields)
        assert (reply.status, reply.json["error"]["code"]) == (400, code)
        assert words in reply.json["error"]["message"]
    assert origin.calls == []
    origin.default = completion()
    for fields in [{"service_tier": "flex"}, {"prompt": list(range(40))}, {"tools": [{"type": "function"}]}]:
        assert (await acme.chat(**fields)).status == 200


PHOTO = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "iVBO" * 150_000}}
CROWDS = {
    "a photo": (chat_request([PHOTO], max_tokens=160), completion(160), False),
    "gzip": (chat_request("word " * 20_000, max_tokens=90), completion(90), True),
    "a file": (
        chat_request([{"type": "file", "file": {"file_id": "file-1"}}], model="reader", max_tokens=1),
        completion(1, 90_000, "reader"),
        False,
    ),
    "a stored item": (
        {"model": "reader", "max_tokens": 1, "input": [{"id": "msg_1"}]},
        completion(1, 90_000, "reader"),
        False,
    ),
    "text that looks like base64": (
        chat_request("iVBO" * 10_000, model="reader", max_tokens=1),
        completion(1, 30_000, "reader"),
        False,
    ),
}


@pytest.mark.parametrize(("asked", "answer", "is_packed"), CROWDS.values(), ids=list(CROWDS))
async def test_200_parallel_calls_stay_within_a_budget(origin, acme, asked, answer, is_packed):
    answer.gate, origin.default = asyncio.Event(), answer
    acme.gateway.http.timeout = 60

    def start(number):
        body = json.dumps(asked | {"seed": number}).encode()
        headers = {"content-encoding": "gzip"} if is_packed else {}
        return acme.start("chat", gzip.compress(body, 1) if is_packed else body, headers=headers)

    crowd = [start(number) for number in range(200)]
    await eventually(lambda: sum(task.done() for task in crowd) + len(origin.calls) == 200, seconds=60)
    answer.gate.set()
    await asyncio.gather(*crowd)
    assert Decimal("0.5") < (await acme.totals(200))["spend"] <= 1


async def test_tokens_from_the_providers_cache_count_at_their_limits_weight(origin, acme):
    origin.default = Answer(chat(prompt=11_000, given={"cached_tokens": 10_000})[1])
    await acme.chat(route="weighed")
    await acme.spent("2000", "tpd")
    assert (await acme.account())["limits"]["tpm"]["left"] == 100_000 - 3000


async def test_a_call_whose_usage_never_came_pays_for_its_time_up_to_its_maximum(origin, acme):
    origin.default = sse(typed("response.output_text.done", text="Yes."), asyncio.Event())
    for model, maximum in [("plain", 20_000), ("m", 30)]:
        async with acme.stream("responses", {"model": model, "stream": True, "max_output_tokens": maximum}):
            await asyncio.sleep(1)
    capped, timed = await acme.rows(2)
    assert (capped["output_tokens"], 100 <= timed["output_tokens"] < 1000) == (30, True)
    assert [row["estimated_spend"] for row in (capped, timed)] == [Decimal("0.03"), timed["spend"]]


async def test_the_time_is_charged_at_the_pace_of_the_models_whole_calls(origin, acme):
    origin.script(completion(20_000, model="quick", delay=0.2), sse(chat_chunk(content="A"), asyncio.Event()))
    await acme.chat(route="ample", model="quick", max_tokens=20_000)
    async with acme.stream("ample", chat_request(model="quick", stream=True, max_tokens=5000)):
        await asyncio.sleep(1)
    assert (await acme.totals(2))["output_tokens"] == 25_000


async def test_work_in_the_background_is_marked_as_a_guess(origin, acme):
    origin.default = Answer({"id": "resp_1", "status": "queued", "model": "m"})
    await acme.ask("responses", {"model": "m", "background": True, "max_output_tokens": 500})
    totals = await acme.totals(1)
    assert totals["spend"] == totals["estimated_spend"] == Decimal("0.5")


async def test_a_route_that_runs_no_model_is_not_billed(origin, acme):
    assert [(await acme.ask("search")).outcome for _ in range(2)] == ["miss", "hit"]
    totals = await acme.totals(2)
    assert (totals["spend"], totals["saved"]) == (0, 0)


async def agent_on_openai(client, streams, **fields):
    messages = [{"role": "user", "content": "What is the level?"}]
    while True:
        asked = {"model": "gpt-mini", "messages": messages, **fields}
        if streams:
            async with client.chat.completions.stream(**asked) as events:
                said = (await events.get_final_completion()).choices[0].message
        else:
            said = (await client.chat.completions.create(**asked)).choices[0].message
        if not said.tool_calls:
            return
        messages += [
            said.to_dict(),
            {"role": "tool", "tool_call_id": said.tool_calls[0].id, "content": "2 m"},
        ]


async def agent_on_anthropic(client, streams, **fields):
    messages = [{"role": "user", "content": "What is the level?"}]
    while True:
        asked = {"model": "claude-small", "max_tokens": 1024, "messages": messages, **fields}
        if streams:
            async with client.messages.stream(**asked) as events:
                said = await events.get_final_message()
        else:
            said = await client.messages.create(**asked)
        if said.stop_reason != "tool_use":
            return
        result = {"type": "tool_result", "tool_use_id": said.content[0].id, "content": "2 m"}
        messages += [{"role": "assistant", "content": said.content}, {"role": "user", "content": [result]}]


def clients(customer):
    url, options = f"http://{customer.gateway.listen}", {"default_headers": {"x-tenant-id": customer.name}}
    return (
        openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="none", **options),
        anthropic.AsyncAnthropic(base_url=url, api_key="none", **options),
    )


async def test_the_official_clients_and_agents_on_them_are_charged_the_providers_bill(origin, acme):
    origin.default = backend = billing_provider.Provider()
    gpt, claude = clients(acme)
    async with gpt, claude:
        for streams in (False, True):
            await agent_on_openai(gpt, streams)
            await agent_on_openai(gpt, streams, tools=[{"type": "function", "function": {"name": "level"}}])
            await agent_on_anthropic(claude, streams)
            await agent_on_anthropic(
                claude, streams, tools=[{"name": "level", "input_schema": {"type": "object"}}]
            )
    totals = await acme.totals(16)
    assert (len(origin.calls), totals["spend"], totals["estimated_spend"]) == (
        16,
        backend.bills[acme.name],
        0,
    )


async def test_with_a_tenth_hanging_up_the_total_is_within_a_tenth_of_the_bill(origin, acme):
    origin.default = backend = billing_provider.Provider(pace=400)
    gpt, claude = clients(acme)

    async def ask(number):
        agent, client = [(agent_on_openai, gpt), (agent_on_anthropic, claude)][number // 10 % 2]
        asking = asyncio.create_task(agent(client, number // 20 % 2))
        await asyncio.wait([asking], timeout=0.45 if number % 10 == 9 else None)
        asking.cancel()

    async with gpt, claude:
        for start in range(0, 80, 20):
            await asyncio.gather(*map(ask, range(start, start + 20)))
    totals, bill = await acme.totals(80), backend.bills[acme.name]
    print(f"billed {bill}, charged {totals['spend']}, of which estimated {totals['estimated_spend']}")
    assert abs(totals["spend"] - bill) <= bill / 10
    assert 0 < totals["estimated_spend"] < totals["spend"] / 5
    assert totals["spend"] - totals["estimated_spend"] < bill
