"""What Helm renders from the chart, and the real bridge started from that. No API server runs."""

import base64
import json
import re
import subprocess

import pytest
import yaml
from chart import CHART, EVERY_VALUE, GATEWAY, SECRETS, rendered, template
from harness import DIST, ROOT, policy, ragweir
from harness.certificates import Certificate
from harness.client import http_client
from pod import Pod, secret
from rig.security import Security
from rig.servers import Servers

MANIFESTS = [
    "".join(file.read_text() for file in (ROOT / "envoy" / name).iterdir())
    for name in ("istio", "envoy-gateway")
]


def pod_template(objects):
    return objects["Deployment"]["spec"]["template"]


async def test_a_bridge_with_every_value_is_alive_without_redis_and_ready_with_it(stack, backend, tmp_path):
    security = Security(tmp_path)
    redis = Servers(stack.launcher, security=security).start()
    await redis.ready()
    redis.process.kill()
    secrets = EVERY_VALUE["secrets"] | {
        "RAGWEIR_REDIS": f"{redis.url}\r\n",
        "RAGWEIR_CONTROL_REDIS": f"{redis.url}/1",
        "RAGWEIR_EMBEDDINGS": f"http://{backend.address}/v1/embeddings",
        "RAGWEIR_ADMIN_TOKEN": 'a: "b" #{{ c }} $(d) é',
    }
    objects = rendered(**EVERY_VALUE | {"secrets": secrets})
    authority = secret("redis-tls", {"ca.crt": security.certificate.read_text()})
    pod = Pod(stack.launcher, pod_template(objects)["spec"], [objects["Secret"], authority])

    given = {name: str(value).strip() for name, value in (secrets | EVERY_VALUE["settings"]).items()}
    assert pod.environment.items() >= given.items()
    await pod.process.until(lambda: pod.passes("livenessProbe"))
    assert not pod.passes("readinessProbe")
    redis.process.start()
    await pod.process.until(lambda: pod.passes("readinessProbe"))


async def test_the_plain_manifest_starts_a_bridge_that_takes_purges_with_the_token_in_its_secret(stack):
    manifest = yaml.safe_load_all((ROOT / "envoy/kubernetes-bridge.yaml").read_text())
    objects = {document["kind"]: document for document in manifest}
    own = secret("ragweir", SECRETS | {"RAGWEIR_REDIS": (await stack.redis()).url})
    pod = Pod(stack.launcher, pod_template(objects)["spec"], [own])
    await pod.process.until(lambda: pod.passes("readinessProbe"))

    ports = {port["name"]: pod.address(port["port"]) for port in objects["Service"]["spec"]["ports"]}
    await pod.process.serves(f"http://{ports['filters']}/readyz")
    purge = ("purge", "--tenant=acme", "--admin", ports["admin"])
    assert ragweir(*purge).returncode != 0
    assert ragweir(*purge, env={"RAGWEIR_ADMIN_TOKEN": SECRETS["RAGWEIR_ADMIN_TOKEN"]}).returncode == 0


async def test_a_gateway_serves_https_with_its_backends_key_and_an_issued_one(stack, backend, tmp_path):
    certificate = Certificate(tmp_path, "localhost")
    written = policy(tenant="api_key", backends={"own": {"url": backend.address, "key": "OWN_KEY"}})
    gateway = GATEWAY | {
        "policy": json.dumps(written),
        "keysSecret": "keys",
        "tlsSecret": "tls",
        "workers": 1,
    }
    secrets = {"RAGWEIR_REDIS": (await stack.redis()).url, "RAGWEIR_ADMIN_TOKEN": "token"}
    objects = rendered(image="", secrets=secrets, gateway=gateway | {"args": ["--request-log=-"]})
    tls = secret(
        "tls", {"tls.crt": certificate.file.read_text(), "tls.key": certificate.key_file.read_text()}
    )
    mounted = [objects["Secret"], objects["ConfigMap"], secret("keys", {"OWN_KEY": "sk-own"}), tls]
    pod = Pod(stack.launcher, pod_template(objects)["spec"], mounted)
    await pod.process.announced()
    assert pod.passes("readinessProbe")
    assert pod.passes("livenessProbe")

    key = ragweir("key", "add", "acme", "--admin", pod.address(9701), env=secrets).stdout.strip()
    async with http_client() as http:
        reply = await http.post(f"https://{pod.address(10000)}/v1/ask", json={}, headers={"x-api-key": key})
    assert (reply.json()["tenant"], backend.calls[0].headers["authorization"]) == ("acme", "Bearer sk-own")
    await pod.process.until(lambda: reply.headers["ragweir-request-id"] in pod.process.log)

    changed = rendered(image="", secrets=secrets, gateway=gateway | {"policy": GATEWAY["policy"]})
    assert pod_template(changed)["spec"]["volumes"] != pod_template(objects)["spec"]["volumes"]


def test_the_gateways_manifests_name_the_charts_service_whatever_the_release_is_called():
    objects = rendered(existingSecret="mine")
    assert set(objects) == {"Deployment", "Service", "PodDisruptionBudget"}
    name, service = objects["Service"]["metadata"]["name"], objects["Service"]["spec"]
    assert service["clusterIP"] == "None"
    (port,) = (port["port"] for port in service["ports"] if port["name"] == "filters")
    for manifest in MANIFESTS:
        assert f"address: {name}.ragweir.svc.cluster.local, port_value: {port} " in manifest
    assert service["selector"].items() <= pod_template(objects)["metadata"]["labels"].items()


def test_the_chart_and_the_manifests_have_the_programs_version():
    version = ragweir("--version").stdout.split()[-1]
    about = yaml.safe_load((CHART / "Chart.yaml").read_text())
    assert about["version"] == about["appVersion"] == version
    for manifest in MANIFESTS:
        assert set(re.findall(r"registry\.example\.com/ragweir:([\w.-]+)", manifest)) == {version}


def test_the_chart_takes_each_of_the_bridges_variables_and_keeps_the_hidden_ones_secret():
    usage = subprocess.check_output([DIST / "ragweir-bridge", "--help"], text=True)
    schema = json.loads((CHART / "values.schema.json").read_text())["properties"]
    shown, hidden = (set(re.findall(rf"\[env:\s+(\w+){end}", usage)) for end in ("=", r"\]"))
    assert set(schema["settings"]["properties"]) == shown - {"RAGWEIR_LISTEN", "RAGWEIR_ADMIN_LISTEN"}
    assert set(schema["secrets"]["properties"]) >= hidden >= {"RAGWEIR_REDIS"}


def test_secrets_are_only_in_the_secret_and_a_change_to_one_replaces_the_pods():
    objects = rendered(**EVERY_VALUE)
    del objects["Secret"]
    for value in EVERY_VALUE["secrets"].values():
        assert value not in json.dumps(objects)
        assert base64.b64encode(value.encode()).decode() not in json.dumps(objects)

    assert pod_template(rendered(**EVERY_VALUE | {"replicas": 5})) == pod_template(objects)
    changed = EVERY_VALUE["secrets"] | {"RAGWEIR_ADMIN_TOKEN": "another"}
    assert pod_template(rendered(**EVERY_VALUE | {"secrets": changed})) != pod_template(objects)


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"image": ""}, "set `image`"),
        ({"gateway": {"image": "gateway:1"}}, "`gateway.policy` together"),
        ({"secrets": SECRETS | {"RAGWEIR_BRIDGE_SECRET": None}}, "RAGWEIR_BRIDGE_SECRET"),
        ({"secrets": {}}, "either `existingSecret` or `secrets`"),
        ({"existingSecret": "mine"}, "not both"),
        ({"replicaCount": 3}, "replicaCount"),
        ({"replicas": "three"}, "replicas"),
        ({"secrets": {"RAGWEIR_REDIS": "redis://:hunter2@redis"}}, "RAGWEIR_ADMIN_TOKEN"),
        ({"secrets": SECRETS | {"RAGWEIR_ENCRYPTON_KEY": "hunter2"}}, "RAGWEIR_ENCRYPTON_KEY"),
        ({"secrets": SECRETS | {"RAGWEIR_ADMIN_TOKEN": " \n"}}, "RAGWEIR_ADMIN_TOKEN"),
        ({"secrets": SECRETS | {"RAGWEIR_ADMIN_TOKEN": 1234}}, "RAGWEIR_ADMIN_TOKEN"),
        ({"settings": {"RAGWEIR_EMBEDDINGS_KEY": "hunter2"}}, "RAGWEIR_EMBEDDINGS_KEY"),
        ({"settings": {"RAGWEIR_EMBEDDINGS_MODEL": "small"}}, "needs `secrets.RAGWEIR_EMBEDDINGS`"),
        ({"settings": {"RAGWEIR_THREADS": 0}}, "RAGWEIR_THREADS"),
        ({"resources": {"limits": {"memory": "512m"}}}, "memory"),
    ],
)
def test_a_wrong_value_is_refused_by_name_and_no_secret_is_shown(values, named):
    refused = template(**{"secrets": SECRETS} | values)
    assert refused.returncode != 0
    assert named in refused.stderr
    assert "hunter2" not in refused.stderr + refused.stdout
