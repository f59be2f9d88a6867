"""What an operator sees of each request: its id, its line in the log, its span and its end user."""

import asyncio
import csv
import io
import json
import signal
from decimal import Decimal

import pytest
import pytest_asyncio
from harness import Answer, Backend, eventually, free_port, policy, ragweir
from harness.billing import Customer, chat_route, completion
from harness.stack import Stack
from harness.tenant import new_tenant
from harness.wire import chat_request, chat_stream, sse
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

pytestmark = pytest.mark.asyncio(loop_scope="module")

ID = "ragweir-request-id"
FIELDS = (
    "time id tenant user route model outcome reason backend attempts input_tokens cached_tokens "
    "output_tokens spend saved estimated provider_request_id first_byte_ms total_ms status"
)
HOSTILE = '=cmd|"},\n{"id":"forged <b>\u2028'


class Site:
    def __init__(self, gateway, backend, collector, log):
        self.gateway, self.backend, self.collector, self.log = gateway, backend, collector, log
        self.customer = Customer(gateway, new_tenant())

    def lines(self):
        return [json.loads(line, parse_float=Decimal) for line in self.log.read_text().splitlines()]

    async def line_of(self, reply):
        [line] = await eventually(lambda: [line for line in self.lines() if line["id"] == reply.headers[ID]])
        return line

    def spans(self):
        exports = [ExportTraceServiceRequest.FromString(call.body) for call in self.collector.calls]
        return [span for export in exports for span in export.resource_spans[0].scope_spans[0].spans]


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def running(tmp_path_factory):
    folder = tmp_path_factory.mktemp("telemetry")
    async with Backend() as backend, Backend(Answer(b"")) as collector, Stack(folder, backend) as stack:
        served = {"backends": ["dead"], "fallback": ["own"]}
        written = policy(
            user={"body": "/user"},
            backends={"dead": {"url": f"127.0.0.1:{free_port()}"}, "own": {"url": backend.address}},
            prices=[{"model": "*", "input": 1, "output": 1000}],
            limits={"month": {"spend": 1000, "each": "month"}, "once": {"requests": "1/day"}},
            other_requests="refuse",
            routes=[
                chat_route("chat", "month", **served),
                chat_route("live", "month", **served, cache={"live": True}),
                chat_route("once", "once", **served),
                chat_route("trial", "once", **served, mode="shadow"),
                chat_route("free-trial", **served, mode="shadow"),
            ],
        )
        flags = ("--request-log", folder / "requests.log", "--otlp", f"http://{collector.address}/otlp")
        env = {"OTEL_EXPORTER_OTLP_HEADERS": "Authorization=Basic%20abc=", "OTEL_SERVICE_NAME": "edge"}
        gateway = await stack.up(written, *flags, backend="", env=env, own_process=True)
        yield gateway, backend, collector, folder / "requests.log"


@pytest.fixture
def site(running):
    site = Site(*running)
    site.backend.reset()
    site.backend.default, site.collector.default = completion(headers={"x-request-id": "req_1"}), Answer(b"")
    return site


async def test_each_request_has_one_line_and_their_spend_is_that_of_the_books(site):
    acme = site.customer
    miss = await acme.chat(user="ann", headers={ID: "chosen"})
    line = await site.line_of(miss)
    assert " ".join(line) == FIELDS
    assert (miss.headers["x-request-id"], site.backend.calls[0].headers[ID]) == ("req_1", line["id"])
    assert line["id"] != "chosen"
    assert 0 <= line["first_byte_ms"] <= line["total_ms"] + 1
    assert [*line.values()][2:17] == [
        acme.name,
        "ann",
        "chat",
        "m",
        "miss",
        "absent",
        "own",
        2,
        20,
        0,
        100,
        Decimal("0.10002"),
        0,
        False,
        "req_1",
    ]
    hit = await site.line_of(await acme.chat(user="ann"))
    assert (hit["outcome"], hit["spend"], hit["saved"], hit["attempts"]) == ("hit", 0, line["spend"], 0)

    site.backend.script(sse(*chat_stream(50, "A low dam.")))
    live = await site.line_of(await acme.chat(route="live", stream=True))
    assert (live["backend"], live["spend"] > 0) == ("own", True)
    assert [(await site.line_of(await acme.chat(route="once")))["status"] for _ in range(2)] == [200, 429]
    site.backend.script(Answer(status=400))
    assert (await site.line_of(await acme.chat("wrong")))["status"] == 400

    site.backend.script(
        Answer(gate=asyncio.Event()), Answer(chunks=[chat_stream(9, "A")[0], asyncio.Event()])
    )
    calls, leaving = len(site.backend.calls), acme.start("chat", chat_request("Left early"))
    await eventually(lambda: len(site.backend.calls) > calls)
    leaving.cancel()
    async with acme.stream("chat", chat_request("Left late", stream=True)) as response:
        await anext(response.aiter_bytes())

    totals = await acme.totals(8)
    lines = await eventually(
        lambda: len(own := [one for one in site.lines() if one["tenant"] == acme.name]) == 8 and own
    )
    for name in ["spend", "saved", "input_tokens", "output_tokens"]:
        assert sum(line[name] for line in lines) == totals[name], name
    assert sorted((line["status"], line["estimated"]) for line in lines[-2:]) == [(0, True), (200, True)]


async def test_a_request_that_no_route_serves_is_logged_and_a_health_check_is_not(site):
    before = len(site.lines())
    assert ID in (await site.gateway.get("/_ragweir/ready")).headers
    for reply, reason in [
        (await site.gateway.get("/other"), "no_route"),
        (await site.gateway.ask(path="/chat", tenant=None), "tenant_required"),
    ]:
        assert (await site.line_of(reply))["reason"] == reason
    reader, writer = await site.gateway.connect()
    writer.write(b'GET / HTTP/1.1\r\nragweir-request-id: chosen","tenant":"acme\r\n\r\n')
    assert b" 400 " in await reader.readline()
    writer.close()
    *_, malformed = await eventually(lambda: len(lines := site.lines()) == before + 3 and lines)
    assert (" ".join(malformed), malformed["tenant"], "chosen" in malformed["id"]) == (FIELDS, None, False)


async def test_the_log_is_rotated_by_a_rename_and_a_signal(site):
    await site.line_of(await site.customer.chat())
    site.log.rename(site.log.with_suffix(".1"))
    site.gateway.process.popen.send_signal(signal.SIGUSR1)

    async def is_written_anew():
        await site.customer.chat()
        return site.log.exists() and site.lines()

    await eventually(is_written_anew, every=0.2)


async def test_a_span_joins_the_trace_of_a_real_client_and_holds_no_text(site):
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.propagate import inject
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    provider, headers = TracerProvider(), {}
    provider.add_span_processor(
        BatchSpanProcessor(OTLPSpanExporter(f"http://{site.collector.address}/v1/traces"))
    )
    with provider.get_tracer("shop").start_as_current_span("checkout") as own:
        inject(headers)
        reply = await site.gateway.ask(
            chat_request("A secret?", max_tokens=100), path="/chat?q=secret", headers=headers
        )
    await asyncio.to_thread(provider.shutdown)
    trace = own.get_span_context().trace_id.to_bytes(16)
    spans = await eventually(
        lambda: len(found := {one.name: one for one in site.spans() if one.trace_id == trace}) == 2 and found
    )
    ours, theirs = spans["chat m"], spans["checkout"]
    assert ours.parent_span_id == theirs.span_id
    assert theirs.start_time_unix_nano < ours.start_time_unix_nano < ours.end_time_unix_nano
    attributes = {one.key: getattr(one.value, one.value.WhichOneof("value")) for one in ours.attributes}
    assert (
        attributes.items()
        >= {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": "openai",
            "gen_ai.request.model": "m",
            "gen_ai.usage.input_tokens": 20,
            "gen_ai.usage.output_tokens": 100,
            "http.response.status_code": 200,
            "ragweir.request_id": reply.headers[ID],
            "ragweir.spend": 0.10002,
        }.items()
    )
    exports = [call for call in site.collector.calls if call.path == "/otlp/v1/traces"]
    assert {call.headers["authorization"] for call in exports} == {"Basic abc="}
    assert all(
        b"edge" in call.body and b"secret" not in call.body and b"dam" not in call.body for call in exports
    )


async def test_a_collector_that_hangs_or_refuses_costs_no_request(site):
    gate, seen = asyncio.Event(), len(site.collector.calls)
    site.collector.default = Answer(gate=gate, status=500)
    await site.customer.chat()
    await eventually(lambda: len(site.collector.calls) > seen)
    assert {(await site.customer.chat(number)).status for number in range(20)} == {200}
    gate.set()
    await site.gateway.process.until(lambda: "spans are dropped" in site.gateway.process.log)


async def test_usage_by_user_adds_up_and_a_name_is_only_text(site):
    acme = site.customer
    for user in ["ann", "ann", "bob", None]:
        await acme.chat(**{"user": user} if user else {})
    assert (await site.line_of(await acme.chat(user=HOSTILE)))["user"] == HOSTILE.replace("\n", " ")
    await acme.chat(user="é" * 300)
    totals = await acme.totals(6)
    rows = {
        row["user"]: row for row in (await site.gateway.api("usage", tenant=acme.name, by="user"))["rows"]
    }
    assert {user: row["requests"] for user, row in rows.items()} == {
        "": 1,
        "ann": 2,
        "bob": 1,
        HOSTILE.replace("\n", " "): 1,
        "é" * 128: 1,
    }
    assert {name: sum(row[name] for row in rows.values()) for name in totals} == totals
    usage = ("usage", "--by=user", "--tenant", acme.name, "--admin", site.gateway.admin)
    assert "USER" in ragweir(*usage).stdout
    exported = list(csv.DictReader(io.StringIO(ragweir(*usage, "--format=csv").stdout)))
    assert [row["user"][:6] for row in exported] == ["", "'=cmd|", "ann", "bob", "é" * 6]


async def test_users_past_the_bound_count_under_one_name(site):
    site.backend.default = completion(output=1)
    for start in range(0, 1050, 50):
        await asyncio.gather(*(site.customer.chat(user=f"user {start + number}") for number in range(50)))
    await site.customer.totals(1050)
    rows = (await site.gateway.api("usage", tenant=site.customer.name, by="user"))["rows"]
    assert (len(rows), {row["user"]: row["requests"] for row in rows}["(other)"]) == (1001, 50)


async def test_a_shadow_route_shows_what_it_would_have_saved_and_refused(site):
    async def counted(route, requests):
        async def is_counted():
            rows = (await site.gateway.api("status"))["shadow"]
            return next((row for row in rows if row["route"] == route and row["requests"] >= requests), None)

        return await eventually(is_counted)

    for route in ["trial", "free-trial"]:
        for number in range(1, 4):
            line = await site.line_of(await site.customer.chat(route=route))
            assert (line["status"], line["shadow"], line["spend"], line["backend"]) == (200, True, 0, "own")
            await counted(route, number)
    refusing, saving = await counted("trial", 3), await counted("free-trial", 3)
    assert (refusing["refused"], refusing["refused_spend"]) == (2, Decimal("0.20004"))
    assert (saving["hits"], saving["saved"]) == (2, Decimal("0.20004"))
    assert (await site.gateway.api("usage", tenant=site.customer.name))["rows"] == []


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--request-log=/absent/requests.log", "--request-log: cannot write /absent/requests.log: No such"),
        ("--otlp=localhost:4318", "--otlp: write a URL"),
        ("--otlp=https://me:hunter2@collector.test", "OTEL_EXPORTER_OTLP_HEADERS"),
        ("--webhook=hooks.test/hunter2", "--webhook: the URL cannot be read"),
    ],
)
async def test_a_wrong_flag_stops_the_start_with_its_cause(tmp_path, flag, cause):
    (tmp_path / "policy.yaml").write_text(json.dumps(policy()))
    done = ragweir("up", "--policy", tmp_path / "policy.yaml", "--backend=127.0.0.1:9", "--in-memory", flag)
    assert (done.returncode, cause in done.stderr, "hunter2" in done.stderr) == (1, True, False), done.stderr
