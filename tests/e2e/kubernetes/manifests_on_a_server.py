"""The manifests for Istio and Envoy Gateway, on a real API server that has the CRDs in the folder $CRDS.

`make test-crds` runs this. Neither project's controller runs, so only the CRDs' own rules are checked.
"""

import os
from pathlib import Path

import pytest
import yaml
from control_plane import ControlPlane
from harness import ROOT
from rig.processes import Launcher

pytestmark = pytest.mark.timeout(300)
MANIFESTS = {
    "istio": "envoy/istio/ragweir.yaml",
    "istio-gateway": "envoy/istio/gateway.yaml",
    "extension": "envoy/istio/traffic-extension.yaml",
    "envoy-gateway": "envoy/envoy-gateway/ragweir.yaml",
}
MANIFESTS = {name: (ROOT / path).read_text() for name, path in MANIFESTS.items()}
KINDS = {
    (document["apiVersion"].split("/")[0], document["kind"])
    for manifest in MANIFESTS.values()
    for document in yaml.safe_load_all(manifest)
}
APPLY = ("apply", "--validate=strict", "--warnings-as-errors", "--filename=-")


class Loader(yaml.SafeLoader):
    """Reads a bare `=` as text, as Kubernetes does. PyYAML would refuse the whole file."""


Loader.add_constructor("tag:yaml.org,2002:value", Loader.construct_scalar)


def definitions(folder):
    """Those that the manifests need, from among whatever else the folder's files hold."""
    found = {}
    for file in sorted([*folder.glob("*.yaml"), *folder.glob("*.yml")]):
        for document in yaml.load_all(file.read_bytes(), Loader):
            if document and document.get("kind") == "CustomResourceDefinition":
                found[document["spec"]["group"], document["spec"]["names"]["kind"]] = document
    if missing := sorted(kind for _, kind in KINDS - set(found)):
        pytest.exit(f"no YAML file in {folder} defines {', '.join(missing)}", returncode=1)
    return [found[kind] for kind in KINDS]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    needed = definitions(Path(os.environ["CRDS"]).expanduser())
    with Launcher(tmp_path_factory.mktemp("control-plane")) as launcher:
        cluster = ControlPlane(launcher)
        for definition in needed:
            cluster.create(definition)
        cluster.kubectl("wait", "--for=condition=Established", "crd", "--all")
        cluster.kubectl("create", "namespace", "istio-system")
        yield cluster


@pytest.mark.parametrize("name", MANIFESTS)
def test_every_object_is_created(cluster, name):
    created = cluster.kubectl(*APPLY, "--dry-run=server", text=MANIFESTS[name]).count(" created ")
    assert created == len(list(yaml.safe_load_all(MANIFESTS[name])))


@pytest.mark.parametrize(
    ("name", "right", "wrong", "named"),
    [
        ("extension", "vmConfig:", "vmConfg:", "vmConfg"),
        ("extension", "phase: STATS", "phase: STAT", "spec.phase"),
        ("extension", "oci://", "docker://", "spec.wasm.url"),
        ("istio", "subFilter:", "subfilter:", "subfilter"),
        ("envoy-gateway", "hostKeys:", "hostKey:", "hostKey"),
        ("envoy-gateway", "type: Image", "type: HTTP", "spec.wasm[0].code"),
        ("envoy-gateway", "bufferLimit:", "buferLimit:", "buferLimit"),
        ("envoy-gateway", "Timeout: 360s", "Timeout: 360 s", "requestReceivedTimeout"),
        ("envoy-gateway", "http.rbac", "http.rbak", "filterOrder"),
        ("envoy-gateway", "op: add", "op: insert", "operation.op"),
    ],
)
def test_a_mistake_would_be_refused(cluster, name, right, wrong, named):
    refused = cluster.attempt(*APPLY, "--dry-run=server", text=MANIFESTS[name].replace(right, wrong))
    assert refused.returncode != 0
    assert named in refused.stderr
