"""Every query in monitoring/, on a real Prometheus that scrapes a gateway, its bridge and a feed."""

import asyncio
import json
import math
import re

from harness import DIST, ROOT, Answer, eventually, free_port, policy
from harness.prometheus import MONITORING, Prometheus, grouping_labels, selectors
from rig.envoy import http_filter, http_filters

STREAM = "ragweir-purges"


def routes():
    limits = {"daily": {"requests": "1/day", "per": {"header": "x-user"}}}
    limits["gpu"] = {"concurrent": 8, "queue": {}}
    limits["budget"] = {"requests": 1, "each": "month"}
    answer = {"documents": "/sources/*/id", "document_versions": "/sources/*/version"}
    fields = {"answer": answer | {"llm_tokens": ["/usage/total_tokens"]}, "outage": {"mode": "deny"}}

    def route(name, **more):
        return policy(route=fields | {"name": name, "match": {"path": f"/{name}"}} | more)["routes"][0]

    limited = [route("limited", limits=["daily", "gpu"]), route("trial", limits=["daily"], mode="shadow")]
    others = [route(name) for name in ["ask", "cookies"]] + [route("budgeted", limits=["budget"])]
    return policy(limits=limits, routes=limited + others, local_cache=0, bridge={"timeout": "5s"})


def with_a_forgotten_setting(stack):
    """A second filter has the route `late`, and Envoy does not let that one hold headers."""
    late = policy(route={"name": "late", "match": {"path": "/late"}}, bridge={"timeout": "5s"})
    config, forgetful = stack.envoy_config(routes()), http_filter(stack.envoy_config(late))
    del forgetful["typed_config"]["config"]["allow_on_headers_stop_iteration"]
    forgetful["name"] = forgetful["typed_config"]["config"]["name"] = "forgetful"
    http_filters(config).insert(0, forgetful)
    # Histograms are otherwise brought up to date every 5 s.
    config["stats_flush_interval"] = "0.5s"
    return config


async def ordinary_traffic(gateway, source, turn):
    for path in ["/limited", "/trial"]:
        for user in ["first", "first", "second"]:
            await gateway.ask(f"question {turn}", path=path, headers={"x-user": f"{user} {turn}"})
    await gateway.purge(tenant="globex")
    source.client.xadd(STREAM, {"format": 1, "purge": '{"tenant": "globex"}'})


async def faults_that_pass(gateway, bridge, redis, backend, turn):
    late = asyncio.create_task(gateway.ask(path="/late"))

    backend.script(Answer(headers={"set-cookie": "a=b"}))
    await gateway.ask(f"cookie {turn}", path="/cookies")

    await gateway.ask(path="/budgeted", tenant=f"spender {turn}")

    await gateway.http.post(f"http://{bridge.listen}/v1/batch", content=b"no batch")

    await gateway.purge(tenant="lagging", documents=[{"id": "doc-1", "version": 2}])
    await gateway.ask(f"old {turn}", path="/ask", tenant="lagging")

    await gateway.outcomes(2, f"damaged {turn}", path="/ask")
    for key in redis.client.scan_iter("ragweir:entry:*"):
        redis.client.append(key, "damage")
    await gateway.outcomes(2, f"damaged {turn}", path="/ask")

    redis.client.client_pause(300)
    await asyncio.gather(*(gateway.ask(f"slow {turn} {number}", path="/ask") for number in range(20)))

    def fill_redis(_):
        redis.client.config_set("maxmemory", 1)
        return Answer()

    backend.script(fill_redis)
    full = 'ragweir_bridge_stores_total{result="no-room"}'
    await gateway.ask(f"no room {turn}", path="/ask")

    async def is_counted():
        return (await gateway.bridge_metrics()).get(full, 0) > turn

    await eventually(is_counted)
    redis.client.config_set("maxmemory", 0)
    assert (await late).cache_status["detail"] == "late-body"


async def assert_names_exist(prometheus, expression):
    assert selectors(expression), expression
    for selector in selectors(expression):
        series = [labels for labels, _ in await prometheus.query(selector)]
        assert series, f"nothing matches {selector}"
        # A matcher such as != holds for a label that does not exist.
        matched = set(re.findall(r'(\w+)(?:=~?|![=~])"', selector))
        assert matched <= series[0].keys(), selector
    first = (await prometheus.query(selectors(expression)[0]))[0][0]
    assert grouping_labels(expression) <= first.keys(), expression


async def assert_dashboard_draws(prometheus):
    dashboard = json.loads((MONITORING / "dashboard.json").read_text())
    _, route = dashboard["templating"]["list"]
    selector, label = re.fullmatch(r"label_values\((.*), (\w+)\)", route["query"]).groups()
    assert {"ask", "trial"} <= set(await prometheus.api(f"/label/{label}/values", **{"match[]": selector}))

    targets = [target for panel in dashboard["panels"] for target in panel.get("targets", [])]
    assert targets
    for target in targets:
        expression = target["expr"].replace("$route", route["allValue"]).replace("$__rate_interval", "5m")
        await assert_names_exist(prometheus, expression)
        lines = await prometheus.query(expression)
        assert any(math.isfinite(value) for _, value in lines), expression
        legend = set(re.findall(r"\{\{(\w+)\}\}", target["legendFormat"]))
        assert all(legend <= labels.keys() for labels, _ in lines), expression


async def test_every_panel_draws_and_every_alert_fires_for_its_fault(stack, backend):
    bridge = await stack.bridge(redis := await stack.redis(), f"--webhook=http://127.0.0.1:{free_port()}")
    gateway = await stack.envoy(with_a_forgotten_setting(stack), bridge, own_process=True)
    source, feed_metrics = await stack.redis(), f"127.0.0.1:{free_port()}"
    feed = stack.run(
        *(DIST / "ragweir", "feed", "redis-stream", "--redis", source.url),
        *("--admin", bridge.admin, "--metrics", feed_metrics),
    )
    await feed.until(lambda: "following" in feed.log)
    jobs = {
        "ragweir-envoy": gateway.envoy_admin,
        "ragweir-bridge": bridge.admin,
        "ragweir-feed": feed_metrics,
    }

    async with Prometheus(stack, jobs) as prometheus:
        raised = {}

        async def raises(*names):
            async def all_raised():
                raised.update(await prometheus.firing())
                return {f"Ragweir{name}" for name in names} <= raised.keys()

            await eventually(all_raised, seconds=30, every=0.1)

        # Twice, since a rate needs two samples and most series begin with their first event.
        for turn in range(2):
            await ordinary_traffic(gateway, source, turn)
            await prometheus.scraped()
        await prometheus.scraped()
        # On a busy machine Redis may really be slow, and a scrape may time out.
        assert (await prometheus.firing()).keys() <= {"RagweirRedisSlow", "RagweirTargetDown"}

        for turn in range(2):
            await faults_that_pass(gateway, bridge, redis, backend, turn)
            await prometheus.scraped()
        source.client.xadd(STREAM, {"format": 1, "purge": "no purge"})
        await raises("AnswersNotStored", "BodiesLate", "BatchesRefused", "BackendBehind", "EntriesDamaged")
        await raises("RedisSlow", "RedisFull", "FeedDeadLetters", "BudgetRunningOut", "WebhookFailing")

        redis.process.kill()
        # A message's age is read from its id, so the stream starts again with an old one.
        source.client.delete(STREAM)
        source.client.xadd(STREAM, {"format": 1, "purge": '{"tenant": "globex"}'}, id="1-1")
        for _ in range(2):
            assert await gateway.statuses(4, path="/ask") == [503] * 4
            await prometheus.scraped()
        await raises("Outage", "RequestsUnavailable", "BridgeNotReady", "PurgesFailing")
        await raises("FeedFailing", "FeedLagging")

        await assert_dashboard_draws(prometheus)
        for rule in prometheus.rules:
            await assert_names_exist(prometheus, rule["expr"])
        served = await prometheus.api("/label/__name__/values")

        feed.stop()
        raised.pop("RagweirTargetDown", None)
        await raises("TargetDown")

    assert raised.keys() == {rule["alert"] for rule in prometheus.rules}
    page = (ROOT / "docs/reference/metrics.md").read_text()
    for rule in prometheus.rules:
        named = set(re.findall(r"\$labels\.(\w+)", str(rule["annotations"])))
        assert named <= raised[rule["alert"]]["labels"].keys(), rule["alert"]
        assert f"`{rule['alert']}`" in page
    ours = [name for name in served if re.match("ragweir_(?!bridge_similar_)", name)]
    assert [name for name in ours if f"`{re.sub('_(bucket|sum|count)$', '', name)}`" not in page] == []
