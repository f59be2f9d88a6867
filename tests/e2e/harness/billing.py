"""A priced chat API, and what a tenant has used of it."""

from rig.backend import Answer
from rig.waiting import eventually

from harness.policy import policy
from harness.tenant import Tenant, route
from harness.wire import chat_completion, chat_request


def chat_route(name, *limits, **fields):
    return route(name, api="openai-chat", limits=list(limits), **fields)


POLICY = policy(
    time_zone="Asia/Kathmandu",
    prices=[
        {"model": "small-2027*", "input": 0.15, "cached_input": 0.075, "output": 0.6, "reasoning": 1.2},
        # A hundred tokens of output cost 0.1.
        {"model": "m", "input": 0, "output": 1000},
    ],
    limits={
        "month": {"spend": 1, "each": "month"},
        "tokens": {"llm_tokens": 1000, "each": "week", "per": {"header": "x-user"}},
        "calls": {"requests": 3, "each": "day"},
        "house": {"spend": 0.25, "each": "day", "all_tenants": True},
        "rpm": {"requests": "1000/min"},
    },
    plans={"pro": {"month": {"spend": 80}}},
    routes=[
        chat_route("chat", "month", "rpm"),
        chat_route("per-user", "tokens"),
        chat_route("counted", "calls"),
        chat_route("shared", "month", "house"),
        chat_route("trial", "calls", mode="shadow"),
    ],
)


def completion(output=100, prompt=20, model="m", **options):
    usage = {"prompt_tokens": prompt, "completion_tokens": output, "total_tokens": prompt + output}
    return Answer(chat_completion(0, content="A low dam.") | {"usage": usage, "model": model}, **options)


class Customer(Tenant):
    async def chat(self, text="What is a weir?", route="chat", headers=(), **fields):
        return await self.ask(route, chat_request(str(text), **{"max_tokens": 100} | fields), headers=headers)

    async def account(self):
        return await self.gateway.api(f"tenants/{self.name}")

    async def rows(self, requests):
        """Waits until the tenant's usage shows so many requests."""

        async def are_counted():
            rows = (await self.gateway.api("usage", tenant=self.name))["rows"]
            return sum(row["requests"] for row in rows) >= requests and rows

        return await eventually(are_counted)

    async def totals(self, requests):
        """The sum of each column of those rows."""
        rows = await self.rows(requests)
        return {name: sum(row[name] for row in rows) for name in list(rows[0])[4:]}

    async def spent(self, amount, limit="month"):
        """Waits until so much is spent, and nothing is held."""

        async def is_settled():
            standing = (await self.account())["limits"][limit]
            return (str(standing["spent"]), standing["held"]) == (amount, 0)

        await eventually(is_settled)
