"""Batches of embeddings are cached input by input."""

import asyncio
import dataclasses
import json
from decimal import Decimal

import httpx
import openai
import pytest
import pytest_asyncio
from harness import Answer, Backend, eventually, policy, ragweir
from harness.admin import at
from harness.stack import Stack
from harness.tenant import BALANCE, TOKEN_LIMIT, Account, new_tenant, route
from harness.vectors import embed, inputs_of, numbers
from rig.servers import Servers
from rig.topologies import Cluster

pytestmark = pytest.mark.asyncio(loop_scope="module")

PAGE = "https://app.example.com"


def items(name, api="openai-embeddings", cache=(), **fields):
    return route(name, api=api, cache={"per_item": True, **dict(cache)}, limits=["tokens"], **fields)


ROUTES = [
    items("embeddings"),
    items("ollama", "ollama-embed"),
    items("tei", "tei") | {"match": {"prefix": "/tei"}},
    items(
        "pinned",
        cache={"versions": {"embedding": "v1"}},
        answer={"versions": {"embedding": {"response_header": "x-v"}}},
    ),
    items("trial", mode="shadow"),
    BALANCE,
]
POLICY = policy(
    limits={"tokens": TOKEN_LIMIT}, prices=[{"model": "*", "input": 1000, "output": 0}], routes=ROUTES
)


class Indexer(Account):
    async def embed(self, inputs, route="embeddings", headers=(), **fields):
        """Returns once what it has brought is stored."""
        before = await self.stores()
        reply = await self.ask(
            route, {"model": "m", "inputs" if route == "tei" else "input": inputs} | fields, headers=headers
        )

        async def is_over():
            return await self.stores() > before

        if reply.outcome in ("miss", "partial"):
            await eventually(is_over)
        return reply

    async def stores(self):
        counters = await self.gateway.counters()
        return sum(count for name, count in counters.items() if "stored" in name)


def vectors(reply):
    if isinstance(content := reply.json, list) or "embeddings" in content:
        return content if isinstance(content, list) else content["embeddings"]
    return [item["embedding"] for item in sorted(content["data"], key=lambda item: item["index"])]


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def site(tmp_path_factory):
    """Sealed, and on a Cluster."""
    async with Backend() as backend, Stack(tmp_path_factory.mktemp("items"), backend) as stack:
        cluster = await asyncio.to_thread(Cluster, Servers(stack.launcher), replicated=False)
        env = {"RAGWEIR_ENCRYPTION_KEY": "ab" * 32}
        yield (
            await stack.up(POLICY, "--cors-origin", PAGE, redis=at(cluster.url), env=env),
            backend,
            cluster,
            stack,
        )


@pytest.fixture
def backend(site):
    site[1].reset()
    site[1].default = embed
    return site[1]


@pytest.fixture
def acme(site, backend):
    return Indexer(site[0], new_tenant())


@pytest.mark.parametrize("api", ["embeddings", "ollama", "tei"])
async def test_only_new_inputs_are_forwarded_and_charged(acme, backend, api):
    await acme.open(backend)
    assert (await acme.embed(["a", "b"], api)).outcome == "miss"
    asked = ["c", "b", "é", "c", "a"]
    partial = await acme.embed(asked, api)
    assert (partial.outcome, inputs_of(backend.calls[-1])) == ("partial", ["c", "é"])
    assert int(partial.headers["content-length"]) == len(partial.body)
    assert "x-ratelimit-remaining-tokens" in partial.headers
    hit, single = await acme.embed(asked, api), await acme.embed("c", api)
    assert (hit.outcome, single.outcome, len(backend.calls)) == ("hit", "hit", 3)
    assert vectors(partial) == vectors(hit) == list(map(numbers, asked))
    await acme.settles_at(20)

    async def is_saved():
        rows = (await acme.gateway.api("usage", tenant=acme.name))["rows"]
        return sum(row["saved"] for row in rows) == Decimal("0.045")

    await eventually(is_saved)


async def test_a_browser_can_read_a_joined_reply(acme):
    replies = [await acme.embed(batch, headers={"origin": PAGE}) for batch in (["a"], ["a", "b"])]
    assert (replies[1].outcome, replies[1].headers["access-control-allow-origin"]) == ("partial", PAGE)


async def test_the_official_client_gets_base64_floats_and_token_arrays(acme, backend):
    url, headers = f"http://{acme.gateway.listen}", {"x-tenant-id": acme.name}
    async with openai.AsyncOpenAI(base_url=url, api_key="none", default_headers=headers) as client:
        for old, new, fields in [
            ("a", "b", {}),
            ("a", "b", {"encoding_format": "float"}),
            ("a", "b", {"dimensions": 2}),
            ([1, 2], [3], {}),
        ]:
            before = await acme.stores()
            await client.embeddings.create(model="m", input=old, **fields)
            await eventually(lambda before=before: is_more(acme, before))
            reply = await client.embeddings.create(model="m", input=[new, old], **fields)
            expected = [numbers(item, fields.get("dimensions", 4)) for item in (new, old)]
            assert [(item.index, item.embedding) for item in reply.data] == list(enumerate(expected))
            assert (reply.model, reply.usage.total_tokens, inputs_of(backend.calls[-1])) == (
                "m-2027",
                5,
                [new],
            )
            await eventually(lambda before=before: is_more(acme, before + 1))


async def is_more(indexer, stores):
    return await indexer.stores() > stores


@pytest.mark.parametrize(
    ("answer", "status", "shown"),
    [
        (Answer({"error": {"message": "too long"}}, status=400), 400, b"too long"),
        (Answer({"error": {"message": "too long"}}), 200, b"too long"),
        (Answer(b""), 502, b"backend_mismatch"),
        (Answer({"data": [{"index": 0, "embedding": [1]}] * 2}), 502, b"backend_mismatch"),
        (
            Answer({"data": [{"index": 0, "embedding": [1] * 4}, {"index": 1, "embedding": [None] * 4}]}),
            200,
            b"[null,",
        ),
    ],
)
async def test_a_wrong_answer_is_shown_and_stores_nothing(acme, backend, answer, status, shown):
    await acme.embed(["a"])
    backend.script(answer)
    reply = await acme.embed(["b", "a", "c"])
    assert (reply.status, shown in reply.body) == (status, True)
    assert vectors(await acme.embed(["b", "a", "c"])) == list(map(numbers, "bac"))
    assert inputs_of(backend.calls[-1]) == ["b", "c"]


async def test_an_answer_that_is_cut_compressed_or_private(acme, backend):
    await acme.embed(["a"])
    backend.script(lambda call: embed(call, cut=True))
    with pytest.raises((AssertionError, OSError, httpx.TransportError)):
        assert (await acme.ask("embeddings", {"model": "m", "input": ["b", "a"]})).status == 200
    private = {"cache-control": "no-store", "x-request-id": "7"}
    backend.script(lambda call: embed(call, headers=private), lambda call: embed(call, gzip=True))
    first, second = [await acme.embed(["b", "a"]) for _ in range(2)]
    assert vectors(first) == vectors(second) == list(map(numbers, "ba"))
    assert (first.headers["x-request-id"], second.outcome, (await acme.embed("b")).outcome) == (
        "7",
        "partial",
        "hit",
    )


@pytest.mark.parametrize("bad", [[], ["a", [1]], ["a", None], [[]], None, {"text": "a"}, ["a"] * 16_385])
async def test_a_bad_input_goes_on_untouched_and_is_limited(acme, backend, bad):
    backend.script(Answer(status=400))
    body = json.dumps({"model": "m", "input": bad}, indent=1).encode()
    reply = await acme.ask("embeddings", body)
    assert (reply.status, reply.cache_status["detail"], backend.calls[0].body) == (400, "bad-input", body)
    assert "x-ratelimit-remaining-tokens" in reply.headers


async def test_a_pair_of_texts_for_a_classifier_is_no_batch(acme, backend):
    backend.script(Answer([{"label": "same", "score": 1}]))
    reply = await acme.ask("tei/predict", {"inputs": ["a", "a"]})
    assert (reply.cache_status["detail"], inputs_of(backend.calls[0])) == ("bad-input", ["a", "a"])


async def test_an_edited_body_keeps_every_other_byte(acme, backend):
    await acme.ask("embeddings", b'{"z":1.0,"input":"a"}')
    await acme.until("hit", "embeddings", b'{"z":1.0,"input":"a"}')

    async def in_chunks():
        yield b'\xef\xbb\xbf{ "z": 1.0,\r\n "\\u0069nput": [ "\\u0061", '
        yield b'"\\u0062" ] }'

    assert (await acme.ask("embeddings", in_chunks())).outcome == "partial"
    assert backend.calls[-1].body == b'{ "z": 1.0,\r\n "\\u0069nput": ["\\u0062"] }'


async def test_tenants_purges_sealing_and_versions_hold_for_each_vector(site, acme, backend):
    gateway, _, cluster, _ = site
    await acme.embed(["a", "b"])
    assert (await Indexer(gateway, new_tenant()).embed(["a", "b"])).outcome == "miss"
    stored = [node.client.get(key) for node in cluster.nodes for key in node.client.keys("ragweir:entry:*")]
    assert stored
    assert not any(str(numbers("a")[0]).encode() in entry for entry in stored)

    await gateway.purge(tenant=acme.name, documents=["41"])
    await gateway.purge(tenant=acme.name, keys=[(await acme.embed("a")).headers["ragweir-key"]])
    assert ((await acme.embed(["a", "b"])).outcome, inputs_of(backend.calls[-1])) == ("partial", ["a"])
    await acme.embed(["a", "b"], headers={"cache-control": "no-cache"})
    assert inputs_of(backend.calls[-1]) == ["a", "b"]
    erased = await asyncio.to_thread(
        ragweir, "purge", "--admin", gateway.admin, "--tenant", acme.name, "--erase"
    )
    assert "2 answers" in erased.stdout + erased.stderr
    assert (await acme.embed(["a", "b"])).outcome == "miss"

    backend.script(*(lambda call, v=v: embed(call, headers={"x-v": v}) for v in ["v1", "v2", "v2", "v1"]))
    replies = [await acme.embed(batch, "pinned") for batch in (["a"], ["a", "b"], ["b"], ["b"])]
    assert [(reply.status, reply.outcome) for reply in replies] == [
        (200, "miss"),
        (502, None),
        (200, "miss"),
        (200, "miss"),
    ]


async def test_a_purge_of_a_namespace_spares_the_vectors(acme, backend):
    await acme.embed(["a", "b"])
    await acme.gateway.purge(tenant=acme.name, namespace="manuals")
    assert (await acme.embed(["a", "b"])).outcome == "hit"


async def test_vectors_that_depend_on_their_batch_or_are_blank_are_not_reused(acme, backend):
    await acme.embed(["a"])
    await acme.embed(["a", "b"], late_chunking=True)
    assert inputs_of(backend.calls[-1]) == ["a", "b"]
    backend.script(Answer({"data": [{"index": 0, "embedding": [0, 0.0, -0.0, 0]}]}))
    assert [(await acme.embed(["c"])).outcome for _ in range(2)] == ["miss", "miss"]


@pytest.mark.parametrize("api", ["embeddings", "tei"])
async def test_vectors_of_a_swapped_model_are_never_mixed_with_the_old(acme, backend, api):
    await acme.embed(["a", "b"], api, model=acme.name)
    backend.default = lambda call: embed(dataclasses.replace(call, body=call.body[:-1] + b',"dimensions":6}'))
    member = "inputs" if api == "tei" else "input"
    replies = [await acme.ask(api, {"model": acme.name, member: ["a", "c"]}) for _ in range(2)]
    assert [reply.status for reply in replies] == [502, 200]
    assert vectors(replies[1]) == [numbers("a", 6), numbers("c", 6)]
    mixed = await acme.ask(api, {"model": acme.name, member: ["a", "b"]})
    assert vectors(mixed) == [numbers("a", 6), numbers("b", 6)]


async def test_a_batch_of_several_pages(acme, backend):
    def wide(call):
        return dataclasses.replace(
            answer := embed(call), body=json.dumps(answer.body).replace("]", " " * 5000 + "]").encode()
        )

    backend.default = wide
    texts = [str(number) for number in range(2100)]
    await acme.ask("embeddings", {"model": "m", "input": texts[:2000]})
    await acme.until("hit", "embeddings", {"model": "m", "input": [texts[0], texts[1999]]})
    reply = await acme.embed(texts[::-1])
    assert (vectors(reply), inputs_of(backend.calls[-1])) == (
        list(map(numbers, texts[::-1])),
        texts[:1999:-1],
    )


async def test_where_nothing_may_be_edited_the_batch_goes_whole_and_is_still_stored(site, acme, backend):
    for batch in ["a"], ["a", "b"]:
        assert (await acme.embed(batch, "trial")).outcome is None
    await acme.counted("route.trial.shadow.event.stored")
    assert inputs_of(backend.calls[-1]) == ["a", "b"]

    unheld = Indexer(gateway := await site[3].up(POLICY | {"hold_headers": False}), "acme")
    outcomes = [(await unheld.embed(batch)).outcome for batch in (["a"], ["a", "b"], ["b", "a"])]
    assert (outcomes, inputs_of(backend.calls[-1])) == (["miss", "miss", "hit"], ["a", "b"])
    await site[3].down(gateway)
