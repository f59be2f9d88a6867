"""The tests of a file here share one gateway, and are kept apart by their tenants."""

from types import SimpleNamespace

import pytest
import pytest_asyncio
from harness import Backend, policy
from harness.stack import Stack
from harness.tenant import BALANCE, TOKEN_LIMIT, Account, new_tenant, route

PRESETS = [
    "openai-chat",
    "openai-responses",
    "openai-embeddings",
    "anthropic-messages",
    "ollama",
    "dify",
    "ragflow",
    "lightrag",
]
OFFICIAL_PATHS = {
    "/v1/chat/completions": "openai-chat",
    "/v1/responses": "openai-responses",
    "/v1/embeddings": "openai-embeddings",
    "/v1/messages": "anthropic-messages",
}
OWN_ANSWER = {
    "llm_tokens": ["/cost/in", "/cost/out"],
    "documents": "/used/*",
    "done_when": [{"event": "end"}],
    "error_when": [{"event": "error"}],
}
POLICY = policy(
    max_answer="64KiB",
    limits={
        "tokens": TOKEN_LIMIT,
        "thousand": {"llm_tokens": "1/day", "burst": 1000},
        "forty-thousand": {"llm_tokens": "1/day", "burst": 40_000},
        "hundred": {"llm_tokens": "100/min"},
        "pace": {"requests": "1000/s"},
    },
    plan={"header": "x-plan"},
    plans={
        "slow": {"pace": {"requests": "1/s", "burst": 1}},
        "unmetered": {"tokens": "unlimited"},
        "hourly": {"pace": {"requests": "1/h"}},
    },
    routes=[
        BALANCE,
        *(route(api, api=api, limits=["tokens"]) for api in PRESETS),
        *(
            route(f"official-{api}", api=api, limits=["tokens", "pace"], match={"path": path})
            for path, api in OFFICIAL_PATHS.items()
        ),
        *(
            route(f"under-{api}", api=api, limits=["tokens"], match={"prefix": f"/under-{api}/"})
            for api in PRESETS
        ),
        route("under-json", match={"prefix": "/under-json/"}),
        route("anonymous", api="openai-responses", cache={"ignore": ["/user"]}),
        route("own", limits=["tokens"], answer=OWN_ANSWER),
        route("overridden", limits=["tokens"], api="openai-chat", answer={"llm_tokens": ["/billed"]}),
        route("no-end", limits=["tokens"]),
        route("uncached", limits=["tokens"], api="openai-chat", cache=None, reserve_tokens=300),
        route("asked", question="/question"),
        route("brief", cache={"ttl": "1s", "stale_while_revalidate": "1m"}),
        route("forty-thousand", limits=["forty-thousand"], api="openai-chat"),
        route("thousand", limits=["thousand"], api="openai-chat"),
        route("hundred", limits=["hundred"], api="openai-chat"),
    ],
)


@pytest_asyncio.fixture(scope="module", loop_scope="session")
async def site(tmp_path_factory):
    async with Backend() as backend, Stack(tmp_path_factory.mktemp("site"), backend) as stack:
        gateway = await stack.up(POLICY)
        yield SimpleNamespace(backend=backend, gateway=gateway, policy_file=stack.write(POLICY))


@pytest_asyncio.fixture(loop_scope="session")
async def account(site):
    site.backend.reset()
    return await Account(site.gateway, new_tenant()).open(site.backend)


@pytest.fixture
def origin(site, account):
    """The gateway's backend."""
    site.backend.reset()
    return site.backend
