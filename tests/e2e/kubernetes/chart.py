"""The chart, as real Helm renders it."""

import json
import os
import subprocess
from tempfile import TemporaryDirectory

import yaml
from harness import ROOT, policy

CHART = ROOT / "helm/ragweir-bridge"
IMAGE = "registry.example.com/ragweir-bridge:1"
SECRETS = {
    "RAGWEIR_REDIS": "redis://:hunter2@redis.example.com:6379",
    "RAGWEIR_BRIDGE_SECRET": "hunter2-for-filters",
    "RAGWEIR_ADMIN_TOKEN": "hunter2-for-operators",
}
EVERY_VALUE = {
    "imagePullSecrets": [{"name": "my-registry"}],
    "secrets": SECRETS
    | {
        "RAGWEIR_CONTROL_REDIS": "redis://:hunter2@control.example.com:6379",
        "RAGWEIR_ENCRYPTION_KEY": f"{'ab' * 32},{'cd' * 32}",
        "RAGWEIR_EMBEDDINGS": "https://embeddings.example.com/v1/embeddings?key=hunter2",
        "RAGWEIR_EMBEDDINGS_KEY": "hunter2-for-embeddings",
        "RAGWEIR_WEBHOOK": "http://127.0.0.1:9/hunter2",
        "RAGWEIR_WEBHOOK_SECRET": "whsec_aHVudGVyMg==",
    },
    "settings": {
        "RAGWEIR_THREADS": 2,
        "RAGWEIR_LOG_FORMAT": "text",
        "RAGWEIR_EMBEDDINGS_MODEL": 'model: "$(RAGWEIR_ADMIN_TOKEN)" #1',
        "RAGWEIR_EMBEDDINGS_MAX_TOKENS": 8192,
        "RAGWEIR_EMBEDDINGS_CONCURRENCY": 8,
        "RAGWEIR_SIMILAR_INDEX_SIZE": 2_000_000,
    },
    "caSecret": "redis-tls",
    "replicas": 3,
    "resources": {"requests": {"cpu": 0.5}, "limits": {"memory": "2Gi"}},
    "podAnnotations": {"prometheus.io/scrape": "true"},
    "nodeSelector": {"kubernetes.io/os": "linux"},
    "tolerations": [{"key": "gateways", "operator": "Exists", "effect": "NoSchedule"}],
}


GATEWAY = {"image": "registry.example.com/ragweir-gateway:1", "policy": json.dumps(policy(tenant="api_key"))}


def helm(*arguments, values, kubeconfig=os.devnull):
    """`values` go on top of a valid image. No setting of the developer's can point it at a cluster."""
    with TemporaryDirectory() as home:
        return subprocess.run(
            ["helm", *map(str, arguments), "--values=-"],
            input=json.dumps({"image": IMAGE} | values),
            env={"PATH": os.environ["PATH"], "HOME": home, "KUBECONFIG": str(kubeconfig)},
            capture_output=True,
            text=True,
            timeout=60,
        )


def template(**values):
    return helm("template", "any-release", CHART, "--namespace=ragweir", values=values)


def rendered(**values):
    """The first object of each kind."""
    done = template(**values)
    assert done.returncode == 0, done.stderr
    return {
        document["kind"]: document for document in reversed([*filter(None, yaml.safe_load_all(done.stdout))])
    }
