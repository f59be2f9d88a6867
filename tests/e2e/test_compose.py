"""The real compose file and Dockerfile on the real engine, over stand-in base images."""

import contextlib
import ipaddress
import json
import os
import re
import secrets
import shutil
import subprocess
import sys

import httpx
import pytest
from harness import ROOT, Backend, Client, eventually, free_port
from harness.billing import completion
from harness.certificates import Certificate
from harness.images import stand_ins
from harness.wire import chat_request
from rig.processes import CRASH, environment

OPERATOR = {"authorization": "Bearer demo-admin-token"}


def docker(*arguments):
    return subprocess.check_output(["docker", *arguments], cwd=ROOT, text=True).strip()


def with_own_backend(policy, port):
    """The edit that the policy's comments suggest."""
    policy = policy.replace(
        '# mine: { url: "http://host.docker.internal:8080',
        f'mine: {{ url: "http://host.docker.internal:{port}',
    )
    return re.sub(r"(?m)^  # (- name: chat|  \w)", r"  \1", policy)


def succeeds(*command):
    return bool(shutil.which(command[0])) and subprocess.run(command, capture_output=True).returncode == 0


@pytest.fixture
def authority(tmp_path):
    """Takes the place of the public authorities."""
    return Certificate(tmp_path, "authority")


@pytest.fixture
def compose(authority, tmp_path):
    if sys.platform != "linux" or not succeeds("docker", "info"):
        missing = pytest.fail if os.environ.get("REQUIRE_DOCKER") else pytest.skip
        missing("needs a running Docker engine on Linux")
    program = ["docker", "compose"] if succeeds("docker", "compose", "version") else ["docker-compose"]
    project = f"ragweir-test-{secrets.token_hex(4)}"
    label = f"ragweir-test={project}"
    settings = {"GATEWAY_PORT": str(free_port()), "ADMIN_PORT": str(free_port())}

    # A copy of the policy takes the place of the checkout's, so that a test can edit it.
    shutil.copytree(ROOT / "compose", tmp_path / "compose")
    copy = {"services": {"gateway": {"volumes": [f"{tmp_path}/compose:/etc/ragweir:ro"]}}}
    (tmp_path / "copy.json").write_text(json.dumps(copy))

    def bridge_image():
        bases = (f"--build-arg={name}={image}" for name, image in settings.items() if name.endswith("_IMAGE"))
        return docker("build", "--quiet", "--target=bridge", *bases, ".")

    def run(*arguments):
        command = [
            *program,
            "--project-name",
            project,
            "-f",
            "compose.yaml",
            "-f",
            tmp_path / "copy.json",
            *arguments,
        ]
        done = subprocess.run(command, cwd=ROOT, env=environment(settings), capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    run.bridge_image = bridge_image
    try:
        settings |= stand_ins(project, label, authority.file)
        run("up", "--build", "--detach")
        yield run
        logs = run("logs", "--no-color")
        print(logs[-6000:])
        assert not CRASH.search(logs)
    finally:
        run("down", "--volumes", "--timeout", "2")
        # Every image built on a stand-in inherits its label.
        subprocess.run(
            ["docker", "image", "prune", "--all", "--force", f"--filter=label={label}"],
            check=True,
            capture_output=True,
        )


@pytest.mark.timeout(400)
async def test_compose_serves_the_sample_and_then_an_own_backend_and_keeps_its_books(
    compose, stack, tmp_path, authority
):
    # One test, since building the images is what takes the time.
    listen, admin = (compose("port", "gateway", port).strip() for port in ("10000", "9701"))
    assert [address.split(":")[0] for address in (listen, admin)] == ["127.0.0.1", "127.0.0.1"]

    async with contextlib.aclosing(Client(listen, admin, envoy_admin=None)) as gateway:

        async def ask(key, question="What is the refund policy?", **options):
            return await gateway.ask(question, tenant=None, headers={"x-api-key": key}, **options)

        async def is_ready():
            with contextlib.suppress(httpx.TransportError):
                return (await gateway.get("/_ragweir/ready")).status == 200

        async def serves():
            return await is_ready() and (await ask("globex-demo-key", "Are you there?")).outcome == "hit"

        await eventually(serves, seconds=90, every=0.5)
        miss, hit, other = [await ask(f"{tenant}-demo-key") for tenant in ("acme", "acme", "globex")]
        assert [miss.outcome, hit.outcome, other.outcome] == ["miss", "hit", "miss"]
        assert (miss.json["answer"][:4], hit.body, other.json["answer"][:6]) == ("Acme", miss.body, "Globex")
        assert 429 in [(await ask("acme-demo-key")).status for _ in range(30)]
        assert (await gateway.http.get(f"http://{admin}/v1/usage")).status_code == 401
        key = compose("exec", "-T", "gateway", "ragweir", "key", "add", "globex").strip()
        assert (await ask(key)).status == 200
        assert miss.headers["ragweir-request-id"] in compose("logs", "--no-color", "gateway")

        container = compose("ps", "-q", "gateway").strip()
        assert docker("inspect", "--format={{.Config.User}}", container) == "65534:65534"
        # Docker names the gateway only at times, and it is otherwise the subnet's first address.
        [network, *_] = json.loads(docker("network", "inspect", "bridge", "--format={{json .IPAM.Config}}"))
        engine = network.get("Gateway") or str(ipaddress.ip_network(network["Subnet"])[1])
        compose("down")
        async with Backend(completion(), host=engine) as own:
            policy = tmp_path / "compose/policy.yaml"
            policy.write_text(with_own_backend(policy.read_text(), own.port))
            compose("up", "--detach")
            await eventually(is_ready, seconds=90, every=0.5)
            assert (await ask(key, chat_request(max_tokens=100), path="/v1/chat/completions")).status == 200

        async def has_both_calls():
            rows = await gateway.http.get(f"http://{admin}/v1/usage?tenant=globex", headers=OPERATOR)
            return [row["route"] for row in rows.json()["rows"] if row["spend"] > 0] == ["ask", "chat"]

        await eventually(has_both_calls)

    await reaches_redis_over_tls(compose.bridge_image(), stack, authority)


async def reaches_redis_over_tls(image, stack, authority):
    server, port = Certificate(stack.directory, "localhost", authority), free_port()
    await stack.redis(
        *(f"tls-port {port}", "tls-auth-clients no"),
        *(f'tls-cert-file "{server.file}"', f'tls-key-file "{server.key_file}"'),
    )
    admin = f"127.0.0.1:{free_port()}"
    bridge = stack.run(
        *("docker", "run", "--rm", "--network=host", "--add-host=localhost:127.0.0.1", image),
        *("--listen", f"127.0.0.1:{free_port()}", "--admin", admin, "--redis", f"rediss://localhost:{port}"),
    )
    try:
        await bridge.serves(f"http://{admin}/readyz")
    finally:
        bridge.stop()
