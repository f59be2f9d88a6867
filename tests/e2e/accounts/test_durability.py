"""Usage and budgets through outages, restarts and a backup."""

import shutil
import subprocess
from pathlib import Path

import pytest
from harness import eventually, ragweir
from harness.billing import POLICY, Customer, completion
from rig.gateway import Bridge


async def test_use_in_an_outage_is_limited_and_charged_once_afterwards(stack, backend):
    backend.default = completion()
    gateway, bridge, redis = await stack.apart(POLICY | {"bridge": {"timeout": "500ms"}})
    acme, banned = Customer(gateway, "acme"), Customer(gateway, "banned")
    await gateway.api("tenants/banned", {"suspended": True})
    await acme.chat("first")
    await acme.spent("0.1")

    # What the bridge has sent on runs when Redis wakes, and the worker has sent it again by then.
    redis.process.freeze()
    assert [(await acme.chat(number)).status for number in range(3)] == [200] * 3
    redis.process.thaw()
    await acme.spent("0.4")

    bridge.process.kill()
    assert [(await acme.chat(f"late {number}")).status for number in range(8)].count(200) in (6, 7)
    assert (await banned.chat()).status == 403
    bridge.process.start()
    await bridge.ready()
    await acme.spent(f"{len(backend.calls) / 10:g}")
    rows = await acme.rows(12)
    assert [sum(row[name] for row in rows) for name in ("requests", "output_tokens")] == [
        12,
        100 * len(backend.calls),
    ]


@pytest.mark.slow
async def test_a_data_folder_outlasts_a_kill_and_a_backup_restores_it(stack, backend, tmp_path):
    backend.default, data, restored = completion(), tmp_path / "my data", tmp_path / "restored"
    gateway = await stack.up(POLICY, "--data-dir", data)
    await gateway.api("tenants/acme", {"plan": "pro"})
    await Customer(gateway, "acme").chat()
    await Customer(gateway, "acme").spent("0.1")

    policy = ("--policy", stack.write(POLICY), "--backend", backend.address)
    assert "is using it" in ragweir("up", *policy, "--data-dir", data).stderr
    assert "cannot be used with" in ragweir("up", *policy, "--data-dir", data, "--redis", "redis://a").stderr
    control = gateway.process.await_addresses()["control-redis"].removeprefix("unix://")
    subprocess.run(
        ["redis-cli", "-s", control, "--rdb", tmp_path / "backup.rdb"], check=True, capture_output=True
    )
    gateway.process.kill()
    assert not any(b"A low dam" in file.read_bytes() for file in data.rglob("*") if file.is_file())

    restored.mkdir()
    shutil.copy(tmp_path / "backup.rdb", restored / "appendonly.aof")
    for folder in (data, restored):
        acme = Customer(await stack.up(POLICY, "--data-dir", folder), "acme")
        assert (await acme.chat("dear", max_tokens=5000)).status == 200
        await acme.spent("0.2")
        assert (await acme.rows(2))[0]["requests"] == 2
        assert (await acme.gateway.api("status"))["redis"]["warnings"] == []
        await stack.down(acme.gateway)

    (restored / "format").write_text("ragweir data 2\n")
    await eventually(lambda: "a later release" in ragweir("up", *policy, "--data-dir", restored).stderr)


async def test_settings_of_format_1_open_and_recording_can_be_turned_off(stack, backend):
    backend.default, redis = completion(), await stack.redis()
    redis.client.hset("ragweir:settings:{all}:values", "acme", '1{"limits":{"month":{"spend":0.15}}}')
    redis.client.zadd("ragweir:settings:{all}:changes", {"acme": 1})
    redis.client.hset("ragweir:settings:{all}:head", mapping={"epoch": 5, "last": 1, "bytes": 71})
    acme = Customer(await stack.up(POLICY, "--usage-months=0", redis=redis), "acme")
    assert [(await acme.chat(number)).status for number in range(2)] == [200, 429]
    await acme.spent("0.1")
    assert (await acme.gateway.api("usage"))["rows"] == []


async def test_lists_that_redis_has_evicted_come_back_with_the_next_use(stack, backend):
    backend.default, redis = completion(), await stack.redis()
    acme = Customer(await stack.up(POLICY, redis=redis), "acme")
    await acme.chat("first")
    await acme.rows(1)
    evicted = ["ragweir:usage:{all}:months", "ragweir:terms:{all}:values"]
    await eventually(lambda: redis.client.exists(*evicted) == 2)
    redis.client.delete(*evicted)
    await acme.chat("second")
    await eventually(lambda: redis.client.exists(*evicted) == 2, seconds=30)
    assert sum(row["requests"] for row in (await acme.gateway.api("usage"))["rows"]) == 2


async def test_with_no_flag_the_books_outlast_a_restart(stack, backend, tmp_path):
    backend.default, policy = completion(), stack.write(POLICY)
    gateway = await stack.up(policy, keeps_books=True)
    await Customer(gateway, "acme").chat()
    await Customer(gateway, "acme").spent("0.1")
    await gateway.api("tenants/banned", {"suspended": True})

    (blocked := tmp_path / "a file").touch()
    for flags, cause in [((), "is using it"), (("--data-dir", blocked / "books"), "Not a directory")]:
        done = ragweir("up", "--policy", policy, "--backend", backend.address, *flags)
        assert done.returncode == 1
        assert all(words in done.stderr for words in [cause, "--data-dir", "--in-memory"]), done.stderr
    await stack.down(gateway)

    assert policy.with_suffix(".data").stat().st_mode & 0o077 == 0
    gateway = await stack.up(policy, keeps_books=True)
    assert (await Customer(gateway, "banned").chat()).status == 403
    await Customer(gateway, "acme").spent("0.1")


async def test_a_data_folder_of_format_1_opens_whole(stack, tmp_path):
    folder = shutil.copytree(Path(__file__).with_name("data-folder-1"), tmp_path / "books")
    gateway = await stack.up(POLICY, "--data-dir", folder, "--usage-months=120")
    assert (await gateway.api("tenants/acme"))["settings"] == {"plan": "pro"}
    assert (await Customer(gateway, "banned").chat()).status == 403
    [row] = (await gateway.api("usage", tenant="acme", to="2026-12-31"))["rows"]
    assert (row["requests"], row["output_tokens"], str(row["spend"])) == (3, 200, "0.2")


async def test_a_gateway_that_has_never_reached_the_books_spends_nothing_and_is_not_ready(stack, backend):
    backend.default, redis = completion(), await stack.redis()
    first = await stack.up(POLICY, redis=redis)
    await first.api("tenants/banned", {"suspended": True})
    redis.process.freeze()
    bridge = Bridge(stack.launcher, redis.url)
    gateway = await stack.envoy(stack.envoy_config(POLICY), bridge, own_process=True)
    assert (await gateway.get("/_ragweir/ready")).status == 503
    assert [(await Customer(gateway, name).chat()).status for name in ("banned", "acme")] == [503, 503]
    assert backend.calls == []
    redis.process.thaw()

    async def is_ready():
        return (await gateway.get("/_ragweir/ready")).status == 200

    await eventually(is_ready)
    assert [(await Customer(gateway, name).chat()).status for name in ("banned", "acme")] == [403, 200]
