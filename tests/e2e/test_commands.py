"""`ragweir up`, `check` and `envoy`, and the bridge's guard, as an operator meets them."""

import asyncio
import json
import os
import shutil
import signal
import socket
import subprocess

import pytest
from harness import DIST, eventually, free_port, policy, ragweir
from harness.admin import at
from rig.envoy import http_filter
from rig.processes import environment

WRONG_POLICY = """\
tenant: { header: x-tenant-id }
routes:
  - name: ask
    match: { path: /v1/ask }
    cache:
      share: tenant
      ttl: five minutes
"""


def is_listening(address):
    if "/" in address:
        with socket.socket(socket.AF_UNIX) as probe:
            return probe.connect_ex(address.removeprefix("unix://")) == 0
    host, port = address.rsplit(":", 1)
    with socket.socket() as probe:
        return probe.connect_ex((host, int(port))) == 0


def children(process, *selection):
    listing = subprocess.check_output(["pgrep", "-P", str(process.popen.pid), *selection])
    return [int(pid) for pid in listing.split()]


async def test_up_ends_its_children_and_removes_its_files(stack):
    up = (await stack.up(policy(), env={"TMPDIR": str(stack.directory)})).process
    envoy, redis = children(up)
    [files] = stack.directory.glob("ragweir-*")
    assert files.stat().st_mode & 0o077 == 0
    up.popen.send_signal(signal.SIGINT)
    assert up.popen.wait(10) == 0
    for child in envoy, redis:
        with pytest.raises(ProcessLookupError):
            os.getpgid(child)
    assert not list(stack.directory.glob("ragweir-*"))


@pytest.mark.slow
async def test_up_takes_its_children_with_it_when_it_is_killed(stack):
    gateway = await stack.up(policy(), env={"TMPDIR": str(stack.directory)}, own_process=True)
    addresses = (await gateway.process.announced()).values()
    assert all(map(is_listening, addresses))
    gateway.process.kill()
    await eventually(lambda: not any(map(is_listening, addresses)))


async def test_up_stops_and_says_so_when_a_child_dies(stack):
    gateway = await stack.up(policy())
    # It starts Envoy last.
    [envoy] = children(gateway.process, "-n")
    os.kill(envoy, signal.SIGKILL)
    assert gateway.process.popen.wait(10) == 1
    assert "error: envoy stopped" in gateway.process.log


@pytest.mark.slow
async def test_several_gateways_start_at_once_on_default_addresses(stack, backend):
    command = (DIST / "ragweir", "up", "--policy", stack.write(policy()), "--backend", backend.address)
    processes = [stack.run(*command, "--workers=1", "--in-memory") for _ in range(3)]
    addresses = [address for process in processes for address in (await process.announced()).values()]
    assert len(set(addresses)) == len(addresses) >= 12


async def test_up_explains_why_it_cannot_start(stack, backend):
    def error(*flags, policy_file=None, address=backend.address, env=None):
        done = ragweir(
            "up", "--policy", policy_file or stack.write(policy()), "--backend", address, *flags, env=env
        )
        assert done.returncode in (1, 2)
        assert "ready" not in done.stdout
        return done.stderr

    assert f"--listen: cannot listen on {backend.address}" in error("--listen", backend.address)
    assert "HOST:PORT" in error(address=f"{backend.address}/v1")
    assert "cannot read" in error(policy_file=stack.directory / "absent.yaml")
    assert "five minutes" in error(policy_file=stack.write(WRONG_POLICY))
    assert "redis-server is not on PATH" in error(env={"PATH": str(stack.directory)})
    (stack.directory / "redis-server").symlink_to(shutil.which("redis-server"))
    assert "envoy is not on PATH" in error(env={"PATH": str(stack.directory)})


async def test_check_warns_of_a_route_that_no_request_reaches(stack):
    routes = [{"name": "all", "match": {"prefix": "/"}}, *policy()["routes"]]
    checked = ragweir("check", stack.write(policy(routes=routes)))
    assert checked.returncode == 0
    assert "no request reaches the route `ask`, because `all` matches first" in checked.stderr


async def test_up_resolves_a_backend_name_and_hides_the_redis_password(stack, backend):
    redis = await stack.redis()
    redis.client.config_set("requirepass", "hunter2")
    url = redis.url.replace("//", "//:hunter2@")
    gateway = await stack.up(policy(), redis=at(url), backend=f"localhost:{backend.port}")
    assert await gateway.outcomes(2) == ["miss", "hit"]
    assert (await gateway.process.announced())["redis"] == redis.url
    assert "hunter2" not in gateway.process.log


async def test_check_and_the_filter_refuse_a_wrong_policy_in_the_same_words(stack):
    path = stack.write(WRONG_POLICY)
    checked = ragweir("check", path)
    message = (checked.stdout + checked.stderr).partition(f"{path}: ")[2].strip()
    assert checked.returncode == 1
    for part in ["line 7", "ttl", "five minutes"]:
        assert part in message

    config = stack.envoy_config(policy())
    http_filter(config)["typed_config"]["config"]["configuration"]["value"] = WRONG_POLICY
    envoy = stack.run("envoy", "--mode", "validate", "--config-path", stack.write(config))
    assert await asyncio.to_thread(envoy.popen.wait, 60) == 1
    assert message in envoy.log


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_policy_saved_on_windows_gives_the_same_config(tmp_path, encoding):
    text = "# Café\n" + WRONG_POLICY.replace("five minutes", "5m")
    (tmp_path / "unix").write_text(text, encoding="utf-8")
    (tmp_path / "windows").write_text(text, encoding=encoding, newline="\r\n")
    unix, windows = (ragweir("envoy", "--policy", tmp_path / name).stdout for name in ["unix", "windows"])
    assert "# Café" in unix
    assert windows == unix


def test_the_embedded_module_is_the_one_in_dist(tmp_path):
    assert ragweir("wasm", tmp_path / "out.wasm").returncode == 0
    assert (tmp_path / "out.wasm").read_bytes() == (DIST / "ragweir.wasm").read_bytes()


async def test_the_bridge_leaves_loopback_only_with_a_secret(stack):
    redis = await stack.redis()
    addresses = ["--listen", f"0.0.0.0:{free_port()}", "--admin", "127.0.0.1:0", "--redis", redis.url]
    command = [DIST / "ragweir-bridge", *addresses]
    refused = subprocess.run(command, env=environment(), capture_output=True, text=True, timeout=10)
    assert refused.returncode != 0
    assert "RAGWEIR_BRIDGE_SECRET" in refused.stdout + refused.stderr


async def test_a_bridge_with_a_secret_serves_only_filters_that_have_it(stack):
    bridge = await stack.bridge(await stack.redis(), env={"RAGWEIR_BRIDGE_SECRET": "the-right-secret"})
    denying = policy(route={"outage": {"mode": "deny"}})
    secrets = [{"RAGWEIR_BRIDGE_SECRET": "the-right-secret"}, {"RAGWEIR_BRIDGE_SECRET": "a-wrong-secret"}, {}]
    right, *others = await asyncio.gather(
        *(stack.envoy(stack.envoy_config(denying), bridge, env=s) for s in secrets)
    )
    assert await right.outcomes(2) == ["miss", "hit"]
    assert [(await other.ask()).status for other in others] == [503, 503]


def test_check_does_not_compare_every_pair_of_routes(tmp_path):
    base = "/v1" * 30
    routes = [{"name": f"r{n}", "match": {"path": f"{base}/{{kb}}/{n}"}} for n in range(4000)]
    routes.append({"name": "last", "match": {"path": f"{base}/manuals/7"}})
    (tmp_path / "policy.json").write_text(json.dumps({"tenant": "caller", "routes": routes}))
    # Seconds of processor time, which a busy machine does not use up. It needs about two.
    command = ["bash", "-c", 'ulimit -t 20 && exec "$@"', "-", DIST / "ragweir", "check", "policy.json"]
    checked = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stderr
    [warning] = checked.stderr.splitlines()
    assert warning.endswith("no request reaches the route `last`, because `r7` matches first")
