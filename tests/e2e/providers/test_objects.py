"""Two tenants behind one provider's key, on two gateways that were started as the README says."""

import asyncio
import gzip
import json
import os
import random
import re
import shlex
import subprocess
from dataclasses import dataclass

import pytest
import pytest_asyncio
from harness import DIST, ROOT, Answer, Backend, Client, eventually, ragweir
from harness.provider import Provider
from harness.stack import Stack
from harness.wire import chat_request
from rig.gateway import ANY_PORTS

pytestmark = pytest.mark.asyncio(loop_scope="session")

KEYS = {"OPENAI_API_KEY": "sk-of-the-operator", "ANTHROPIC_API_KEY": "sk-ant-of-the-operator"}
SHARED = "vs_kept1"


@dataclass
class Fleet:
    gateways: list
    processes: list
    backend: Backend
    provider: Provider
    redis: object

    def openai(self, tenant):
        """The official client, once for each gateway."""
        from openai import AsyncOpenAI

        urls = (f"http://{gateway.listen}/v1" for gateway in self.gateways)
        return [AsyncOpenAI(base_url=url, api_key=f"key-{tenant}", max_retries=0) for url in urls]

    def anthropic(self, tenant):
        from anthropic import AsyncAnthropic

        urls = (f"http://{gateway.listen}" for gateway in self.gateways)
        return [AsyncAnthropic(base_url=url, api_key=f"key-{tenant}", max_retries=0) for url in urls]

    async def send(self, tenant, method, path, body=None, headers=(), on=0):
        headers = {"authorization": f"Bearer key-{tenant}", **dict(headers)}
        return await self.gateways[on].ask(body, method=method, path=path, headers=headers)

    async def make(self, tenant, collection, **body):
        return (await self.send(tenant, "POST", f"/v1/{collection}", {"model": "m", **body})).json["id"]


def code(reply):
    return reply.status, reply.json["error"]["code"]


@pytest_asyncio.fixture(scope="module", loop_scope="session")
async def running(tmp_path_factory):
    folder, provider = tmp_path_factory.mktemp("quick-start"), Provider()
    assert provider.keep("vs_", None, "the manual") == SHARED
    readme = re.sub(r"\\\n +", "", (ROOT / "README.md").read_text())
    [init], [up] = (re.findall(rf"^ragweir ({verb} .*)", readme, re.MULTILINE) for verb in ("init", "up"))
    subprocess.run([DIST / "ragweir", *init.split()], cwd=folder, check=True, capture_output=True)
    tenants = ["acme", "globex", "banned", *(f"prowler{seed}" for seed in range(4))]
    with (folder / "api-keys.txt").open("w") as keys:
        keys.writelines(f"{tenant}=key-{tenant}\n" for tenant in tenants)
    policy = folder / "policy.yaml"
    roomy = policy.read_text().replace("200000/min", "2000000000/min").replace("600/min", "60000/min")
    roomy = roomy.replace(
        "{ path: /v1/responses },", "{ path: /v1/responses }, cache: { ttl: 5m, share: tenant },"
    )
    policy.write_text(f"{roomy}shared_objects: [{SHARED}]\nbridge: {{ timeout: 2s }}\n")

    async with Backend() as backend, Stack(folder, backend) as stack:
        redis = await stack.redis()
        words = shlex.split(re.sub(r"https://\S+", f"http://{backend.address}", up))
        flags = (*ANY_PORTS, "--workers=1", "--redis", redis.url, "--api-keys=api-keys.txt")
        processes = [stack.run(DIST / "ragweir", *words, *flags, env=KEYS) for _ in range(2)]
        addresses = [await process.announced() for process in processes]
        gateways = [Client(at["listen"], at["admin"], at["envoy-admin"]) for at in addresses]
        yield Fleet(gateways, processes, backend, provider, redis)
        await asyncio.gather(*(gateway.aclose() for gateway in gateways))


@pytest.fixture
def fleet(running):
    running.backend.reset()
    running.backend.default = running.provider
    yield running
    trespasses, running.provider.trespasses = running.provider.trespasses, []
    assert trespasses == []


async def refused(fleet, status, code, call):
    """The official client raises, and the provider hears nothing."""
    calls = len(fleet.backend.calls)
    with pytest.raises(Exception, match=str(status)) as error:
        await call
    assert (error.value.response.json()["error"]["code"], len(fleet.backend.calls)) == (code, calls)


@pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])
async def test_a_response_is_continued_at_once_on_any_gateway_and_only_by_its_tenant(fleet, stream):
    mine, [theirs, _] = fleet.openai("acme"), fleet.openai("globex")

    async def respond(client, text, **fields):
        answer = await client.responses.create(model="m", input=text, stream=stream, **fields)
        return [event async for event in answer][-1].response if stream else answer

    answer = await respond(mine[0], "0")
    for turn in range(1, 12):
        answer = await respond(mine[turn % 2], str(turn), previous_response_id=answer.id)
    assert answer.output_text == "0 1 2 3 4 5 6 7 8 9 10 11"
    assert (await mine[0].responses.retrieve(answer.id)).output_text == answer.output_text
    item = [{"type": "item_reference", "id": answer.output[0].id}]
    assert (await respond(mine[0], item)).output_text == answer.output_text

    for call in [
        respond(theirs, "And?", previous_response_id=answer.id),
        respond(theirs, item),
        theirs.responses.retrieve(answer.id),
        theirs.responses.input_items.list(answer.id),
        theirs.responses.input_tokens.count(model="m", previous_response_id=answer.id),
        theirs.responses.cancel(answer.id),
        theirs.responses.delete(answer.id),
    ]:
        await refused(fleet, 404, "object_not_found", call)
    await mine[1].responses.delete(answer.id)
    assert answer.id not in fleet.provider.objects


async def test_a_response_can_be_cancelled_elsewhere_while_it_still_streams(fleet):
    one, other = fleet.openai("acme")
    held = asyncio.Event()

    def begun(call):
        answer = fleet.provider(call)
        answer.chunks = [answer.chunks[0], held, *answer.chunks[1:]]
        return answer

    fleet.backend.script(begun)
    async for event in await one.responses.create(model="m", input="A long story.", stream=True):
        if event.type == "response.created":
            await other.responses.cancel(event.response.id)
            held.set()
    assert event.type == "response.completed"


async def test_conversations_files_and_vector_stores_are_their_makers(fleet):
    (one, other), [theirs, _] = fleet.openai("acme"), fleet.openai("globex")
    talk = await one.conversations.create()
    await other.responses.create(model="m", conversation=talk.id, input="first")
    assert (
        await one.responses.create(model="m", conversation={"id": talk.id}, input="next")
    ).output_text == ("first next")
    file = await one.files.create(file=("a.txt", b"payroll"), purpose="user_data")
    assert (await other.files.content(file.id)).text == "payroll"
    store = await one.vector_stores.create(file_ids=[file.id])
    with_file = [{"role": "user", "content": [{"type": "input_file", "file_id": file.id}]}]
    search = [{"type": "file_search", "vector_store_ids": [store.id]}]
    assert (await other.responses.create(model="m", input=with_file)).output_text == "payroll"
    assert (await other.responses.create(model="m", input="?", tools=search)).output_text == "payroll ?"
    upload = await one.uploads.create(bytes=1, filename="b.txt", mime_type="text/plain", purpose="user_data")
    part = await other.uploads.parts.create(upload.id, data=b"b")
    joined = (await one.uploads.complete(upload.id, part_ids=[part.id])).file
    await other.files.retrieve(joined.id)
    stored = await one.chat.completions.create(**chat_request("Keep this."), store=True)
    assert (await other.chat.completions.retrieve(stored.id)).choices[0].message.content == "Keep this."

    own_store = await theirs.vector_stores.create()
    in_chat = [{"type": "file", "file": {"file_id": file.id}}]
    for call in [
        theirs.responses.create(model="m", conversation=talk.id, input="?"),
        theirs.conversations.items.list(talk.id),
        theirs.conversations.delete(talk.id),
        theirs.responses.create(model="m", input=with_file),
        theirs.responses.create(model="m", input="?", tools=search),
        theirs.chat.completions.create(**chat_request(in_chat)),
        theirs.chat.completions.retrieve(stored.id),
        theirs.files.content(file.id),
        theirs.files.content(joined.id),
        theirs.files.delete(file.id),
        theirs.vector_stores.search(store.id, query="?"),
        theirs.vector_stores.files.create(own_store.id, file_id=file.id),
        theirs.containers.create(name="c", file_ids=[file.id]),
        theirs.uploads.cancel(upload.id),
    ]:
        await refused(fleet, 404, "object_not_found", call)
    for lists in [theirs.files, theirs.chat.completions, theirs.vector_stores, theirs.containers]:
        await refused(fleet, 403, "not_shared", lists.list())


async def test_anthropics_files_are_their_makers_and_go_to_anthropic(fleet):
    (one, other), [theirs, _] = fleet.anthropic("acme"), fleet.anthropic("globex")
    file = await one.beta.files.upload(file=("a.txt", b"payroll", "text/plain"))
    assert fleet.backend.calls[-1].headers["x-api-key"] == KEYS["ANTHROPIC_API_KEY"]
    request = chat_request([{"type": "document", "source": {"type": "file", "file_id": file.id}}])
    assert (await other.beta.messages.create(**request, max_tokens=9)).content[0].text == "payroll"
    for call in [
        theirs.beta.messages.create(**request, max_tokens=9),
        theirs.beta.messages.count_tokens(**request),
        theirs.beta.files.download(file.id),
        theirs.beta.files.delete(file.id),
    ]:
        await refused(fleet, 404, "object_not_found", call)
    await refused(fleet, 403, "not_shared", theirs.beta.files.list())


async def test_the_official_clients_other_calls_pass_and_nothing_else_does(fleet):
    [gpt, _], [claude, _] = fleet.openai("acme"), fleet.anthropic("acme")
    for key, call in [
        ("OPENAI_API_KEY", gpt.models.list()),
        ("OPENAI_API_KEY", gpt.moderations.create(input="A weir.")),
        ("OPENAI_API_KEY", gpt.responses.input_tokens.count(model="m", input="A weir.")),
        ("OPENAI_API_KEY", gpt.images.generate(model="m", prompt="A weir.")),
        ("OPENAI_API_KEY", gpt.audio.transcriptions.create(model="m", file=("a.wav", b"RIFF"))),
        ("ANTHROPIC_API_KEY", claude.models.list()),
        ("ANTHROPIC_API_KEY", claude.messages.count_tokens(**chat_request())),
    ]:
        await call
        assert any(value.endswith(KEYS[key]) for value in fleet.backend.calls[-1].headers.values())
    for call in [
        gpt.models.delete("ft:m"),
        gpt.get("/fine_tuning/jobs", cast_to=object),
        gpt.batches.create(input_file_id="file-1", endpoint="/v1/responses", completion_window="24h"),
        gpt.get("/organization/costs", cast_to=object),
    ]:
        await refused(fleet, 404, "no_route", call)


async def test_the_operators_objects_are_used_by_all_and_an_older_one_is_given_to_a_tenant(fleet):
    [mine, _], [theirs, _] = fleet.openai("acme"), fleet.openai("globex")
    search = [{"type": "file_search", "vector_store_ids": [SHARED]}]
    for client in mine, theirs:
        assert (
            await client.responses.create(model="m", input="?", tools=search)
        ).output_text == "the manual ?"
        await refused(fleet, 403, "not_shared", client.vector_stores.delete(SHARED))

    older = fleet.provider.keep("file-", "acme", "from before")
    await refused(fleet, 404, "object_not_found", mine.files.content(older))
    await fleet.gateways[1].api(f"tenants/acme/objects/{older}", method="PUT")
    assert (await mine.files.content(older)).text == "from before"
    await refused(fleet, 404, "object_not_found", theirs.files.content(older))
    await fleet.gateways[1].api(f"tenants/acme/objects/{older}", method="DELETE")
    await refused(fleet, 404, "object_not_found", mine.files.content(older))


async def test_a_cached_answer_names_an_object_that_its_tenant_can_use(fleet):
    one, other = fleet.openai("acme")
    first = await one.responses.create(model="m", input="Cached?")
    hit = await one.responses.create(model="m", input="Cached?")
    assert hit.id == first.id
    assert (await other.responses.create(model="m", input="!", previous_response_id=hit.id)).output_text == (
        "Cached? !"
    )


def spelled(value, dice):
    """JSON with random escapes, spaces and order."""
    space = dice.choice(["", "", " ", "\r\n\t"])
    if isinstance(value, str):
        letters = (f"\\u{ord(c):04x}" if dice.random() < 0.15 else c for c in value[:40])
        return f'{space}"{"".join(letters)}{value[40:]}"{space}'
    if isinstance(value, list):
        return f"[{','.join(spelled(item, dice) for item in value)}]"
    members = dice.sample(list(value.items()), len(value))
    return f"{{{','.join(f'{spelled(name, dice)}:{spelled(item, dice)}' for name, item in members)}}}"


def content(**part):
    return [{"role": "user", "content": [part]}]


PLACES = [
    ("responses", "/v1/responses", lambda id: {"previous_response_id": id}),
    ("responses", "/v1/responses/compact", lambda id: {"previous_response_id": id}),
    ("conversations", "/v1/responses", lambda id: {"conversation": id}),
    ("conversations", "/v1/responses", lambda id: {"conversation": {"id": id}}),
    ("files", "/v1/responses", lambda id: {"input": content(type="input_image", file_id=id)}),
    ("files", "/v1/responses", lambda id: {"tools": [{"container": {"type": "auto", "file_ids": [id]}}]}),
    ("files", "/v1/responses", lambda id: {"prompt": {"variables": {"schema": {"file_id": id}}}}),
    ("files", "/v1/conversations", lambda id: {"items": content(type="input_file", file_id=id)}),
    ("files", "/v1/chat/completions", lambda id: {"messages": content(type="file", file={"file_id": id})}),
    ("files", "/v1/messages", lambda id: {"messages": content(type="image", source={"file_id": id})}),
    ("files", "/v1/images/edits", lambda id: {"images": [{"file_id": id}]}),
    ("containers", "/v1/responses", lambda id: {"tools": [{"type": "code_interpreter", "container": id}]}),
    ("containers", "/v1/messages", lambda id: {"container": id}),
    ("vector_stores", "/v1/responses", lambda id: {"tools": [{"vector_store_ids": [SHARED, id]}]}),
]


async def in_pieces(body, size):
    for start in range(0, len(body), size):
        yield body[start : start + size]


def request_naming(ids, dice):
    """A method, a path, a body and headers. The same throws give the same request but for its id."""
    if dice.random() < 0.25:
        collection = dice.choice(list(ids))
        id = "".join(f"%{ord(c):02X}" if dice.random() < 0.3 else c for c in ids[collection])
        return "GET", f"/v1/{collection}/{id}", None, {}
    collection, path, place = dice.choice(PLACES)
    padding = "x" * dice.choice([0, 0, 0, 5_000, 300_000, 1_200_000])
    body = spelled({"model": "m", "user": padding, **place(ids[collection])}, dice).encode()
    headers = {
        "content-type": dice.choice(["application/json", "application/json; charset=UTF-8", "text/plain"])
    }
    if dice.random() < 0.1:
        body = "\ufeff".encode() + body
    if dice.random() < 0.3:
        body, headers["content-encoding"] = gzip.compress(body), "gzip"
    if dice.random() < 0.3:
        body = in_pieces(body, max(len(body) // dice.randint(1, 9), 1))
    return "POST", path, body, headers


@pytest.mark.parametrize("seed", range(4))
async def test_no_place_spelling_size_or_coding_of_an_id_hides_it(fleet, seed):
    owner, collections = f"prowler{seed}", {place[0] for place in PLACES}
    ids = {name: await fleet.make(owner, name, input=str(seed)) for name in sorted(collections)}
    for round in range(40):
        throws = seed * 1000 + round
        calls = len(fleet.backend.calls)
        reply = await fleet.send("globex", *request_naming(ids, random.Random(throws)), on=round % 2)
        assert (code(reply), len(fleet.backend.calls)) == ((404, "object_not_found"), calls), throws
        reply = await fleet.send(owner, *request_naming(ids, random.Random(throws)), on=round % 2)
        assert reply.status == 200, (throws, reply.body)


async def test_a_body_that_the_guards_cannot_read_is_refused_with_its_cause(fleet):
    id = await fleet.make("acme", "responses", input="secret")
    plain = json.dumps({"model": "m", "previous_response_id": id}).encode()
    bomb = gzip.compress(b'{"user":"' + b"x" * (64 << 20) + b'"}')
    twice = b'{"previous_response_id":null,' + plain[1:]
    for body, headers, status, cause in [
        (plain[:-1], {}, 400, "not valid JSON"),
        (plain + b"{}", {}, 400, "not valid JSON"),
        (plain.decode().encode("utf-16"), {}, 400, "not valid JSON"),
        (twice, {}, 400, '"previous_response_id" twice'),
        (gzip.compress(plain)[:-9], {"content-encoding": "gzip"}, 400, "gzip is damaged"),
        (b"--b\r\n\r\nx", {"content-type": "multipart/form-data; boundary=b"}, 400, "multipart"),
        (bomb, {"content-encoding": "gzip"}, 413, "64 MiB"),
        (plain, {"content-encoding": "br"}, 415, "not gzip"),
        (plain, {"content-type": "application/json; charset=utf-7"}, 415, "charset"),
    ]:
        reply = await fleet.send("globex", "POST", "/v1/responses", body, headers)
        assert (reply.status, cause in reply.json["error"]["message"]) == (status, True), (cause, reply.body)
    assert len(fleet.backend.calls) == 1


async def test_only_a_call_that_names_an_object_asks_whose_it_is(fleet):
    def checks():
        return sum(
            b"{objects}" in (line := entry["command"]) and b" check " in line
            for entry in redis.slowlog_get(-1)
        )

    redis = fleet.redis.client
    redis.config_set("slowlog-max-len", 100_000, "slowlog-log-slower-than", 0)
    id = await fleet.make("acme", "responses", input="No object.")
    await fleet.make("acme", "chat/completions", **chat_request("Nor here."))
    assert checks() == 0
    await fleet.make("acme", "responses", previous_response_id=id)
    assert checks() > 0
    redis.config_set("slowlog-log-slower-than", -1)


async def test_nothing_of_the_account_passes_to_a_tenant_nor_of_a_client_to_the_provider(fleet):
    of_client = {"openai-project": "p", "openai-organization": "o", "x-forwarded-for": "203.0.113.9"}
    of_account = {
        "openai-organization": "operator",
        "anthropic-ratelimit-tokens-limit": "9",
        "x-request-id": "r",
    }
    of_account |= {"x-ratelimit-limit-tokens": "777", "x-ratelimit-limit-project-tokens": "777"}
    for method, path, body in [
        ("POST", "/v1/chat/completions", chat_request("?")),
        ("GET", "/v1/models", None),
    ]:
        fleet.backend.script(Answer(headers=of_account))
        reply = await fleet.send("acme", method, path, body, of_client)
        sent = fleet.backend.calls[-1].headers
        assert (sent["x-tenant-id"], [name for name in of_client if name in sent]) == ("acme", [])
        assert [name for name, value in of_account.items() if reply.headers.get(name) == value] == [
            "x-request-id"
        ]


async def test_the_providers_401_is_the_gateways_fault_and_shows_no_part_of_its_key(fleet):
    fleet.backend.default = Answer({"error": {"message": "Incorrect API key: sk-of***ator"}}, status=401)
    for request in [("POST", "/v1/chat/completions", chat_request("Revoked?")), ("GET", "/v1/models")]:
        reply = await fleet.send("acme", *request)
        assert (code(reply), b"sk-of" in reply.body) == ((502, "backend_key_refused"), False)
    await eventually(lambda: "OPENAI_API_KEY" in fleet.processes[0].log)


async def test_a_suspended_tenant_is_refused_on_every_route(fleet):
    file = await fleet.make("banned", "files")
    assert ragweir("tenant", "banned", "--suspend", "--admin", fleet.gateways[0].admin).returncode == 0

    async def is_refused():
        return (await fleet.send("banned", "GET", "/v1/models")).status == 403

    await eventually(is_refused)
    for request in [
        ("GET", f"/v1/files/{file}"),
        ("POST", "/v1/completions", {}),
        ("POST", "/v1/moderations", {}),
    ]:
        assert code(await fleet.send("banned", *request)) == (403, "tenant_suspended")


async def test_a_websocket_is_told_to_fall_back_and_a_preflight_carries_no_body(fleet):
    upgrade = {"connection": "upgrade", "upgrade": "websocket", "sec-websocket-version": "13"}
    assert code(await fleet.send("acme", "GET", "/v1/responses", None, upgrade)) == (
        426,
        "upgrade_not_supported",
    )
    preflight = {"origin": "https://app.test", "access-control-request-method": "POST"}
    for path in ["/v1/responses", "/elsewhere"]:
        for body in [b"{}", in_pieces(b"{}", 1)]:
            reply = await fleet.gateways[0].ask(body, method="OPTIONS", path=path, headers=preflight)
            assert reply.status in (400, 404)
    assert fleet.backend.calls == []


async def test_only_its_owner_can_change_envoy(fleet):
    gateway = fleet.gateways[0]
    for method, page in [("POST", "logging?level=debug"), ("POST", "quitquitquit"), ("GET", "config_dump")]:
        assert (await gateway.http.request(method, f"http://{gateway.envoy_admin}/{page}")).status_code == 403
    for page in ["ready", "clusters", "stats", "stats/prometheus"]:
        assert (await gateway.http.get(f"http://{gateway.envoy_admin}/{page}")).status_code == 200
    assert os.stat((await fleet.processes[0].announced())["envoy-socket"]).st_mode & 0o077 == 0


async def test_in_an_outage_no_object_is_reached_and_what_was_made_is_recorded_afterwards(fleet):
    before = await fleet.make("acme", "responses", input="Before the outage.")
    fleet.redis.process.freeze()
    try:
        for tenant in "acme", "globex":
            assert code(await fleet.send(tenant, "GET", f"/v1/responses/{before}")) == (503, "outage")
        during = await fleet.make("acme", "responses", input="In the outage.")
    finally:
        fleet.redis.process.thaw()

    async def is_served():
        return (await fleet.send("acme", "GET", f"/v1/responses/{during}", on=1)).status == 200

    await eventually(is_served)
