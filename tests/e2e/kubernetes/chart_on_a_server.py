"""The chart, installed by real Helm on a real control plane. `make test-kubernetes` runs this."""

import json
import shutil
import uuid

import pytest
from chart import CHART, EVERY_VALUE, GATEWAY, SECRETS, helm
from control_plane import ControlPlane
from harness import ROOT
from pod import Pod
from rig.processes import Launcher
from rig.waiting import until

pytestmark = pytest.mark.timeout(300)
# The first is so large that the scheduler would otherwise choose it for every pod.
NODES = {"large": 1000, "medium": 100, "small": 8}
ZONE = "topology.kubernetes.io/zone"
PLAIN_MANIFEST = ROOT / "envoy/kubernetes-bridge.yaml"
STRICTLY = ("--validate=strict", "--warnings-as-errors")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Launcher(tmp_path_factory.mktemp("control-plane")) as launcher:
        cluster = ControlPlane(launcher)
        cluster.start_controllers()
        for name, cores in NODES.items():
            labels = {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux"}
            status = {"allocatable": {"cpu": cores, "memory": f"{cores}Gi", "pods": 100}}
            metadata = {"name": name, "labels": labels}
            cluster.create({"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": status})
        yield cluster


class Release:
    def __init__(self, cluster, namespace):
        cluster.create_restricted_namespace(namespace)
        self.cluster, self.namespace, self.here = cluster, namespace, f"--namespace={namespace}"

    def attempt(self, *flags, chart=CHART, **values):
        command = ("upgrade", "--install", "bridges", chart, self.here, *flags)
        return helm(*command, values=values, kubeconfig=self.cluster.kubeconfig)

    def install(self, *flags, **values):
        """Returns the notes."""
        done = self.attempt(*flags, **values)
        assert (done.returncode, done.stderr) == (0, ""), done.stderr
        return done.stdout

    def pods(self):
        """Those that have a node and are not being deleted, by name."""
        return {
            pod["metadata"]["name"]: pod["spec"]
            for pod in self.cluster.get("pods", self.here)["items"]
            if "nodeName" in pod["spec"] and "deletionTimestamp" not in pod["metadata"]
        }

    def await_pods(self, count, besides=()):
        def placed():
            pods = {name: spec for name, spec in self.pods().items() if name not in besides}
            return len(pods) == count and pods

        return until(f"{count} pods are placed", placed)

    def report(self, *pods, ready):
        """What their kubelet would say."""
        status = {"phase": "Running", "conditions": [{"type": "Ready", "status": str(ready)}]}
        patch = f"--patch={json.dumps({'status': status})}"
        for pod in pods:
            self.cluster.kubectl("patch", "pod", pod, self.here, "--subresource=status", patch)

    def await_healthy(self, count):
        def counted():
            return self.cluster.get("pdb/ragweir-bridge", self.here)["status"]["currentHealthy"] == count

        until(f"the budget counts {count} healthy pods", counted)

    def evict(self, pod):
        eviction = json.dumps({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}})
        path = f"/api/v1/namespaces/{self.namespace}/pods/{pod}/eviction"
        return self.cluster.attempt("create", f"--raw={path}", "--filename=-", text=eviction)


@pytest.fixture
def release(cluster):
    return Release(cluster, f"test-{uuid.uuid4().hex[:8]}")


def edited_chart(folder, old, new):
    templates = shutil.copytree(CHART, folder / "chart") / "templates"
    edited = [file for file in templates.iterdir() if old in file.read_text()]
    assert edited
    for file in edited:
        file.write_text(file.read_text().replace(old, new))
    return folder / "chart"


def test_helm_finds_no_fault():
    done = helm("lint", "--strict", CHART, values=EVERY_VALUE | {"gateway": GATEWAY})
    assert done.returncode == 0, done.stdout


def test_every_value_is_admitted_as_restricted_and_the_notes_hold_no_secret(release):
    notes = release.install(**EVERY_VALUE)
    assert f"ragweir-bridge.{release.namespace}.svc.cluster.local:9700" in notes
    assert [value for value in EVERY_VALUE["secrets"].values() if value in notes] == []
    for spec in release.await_pods(EVERY_VALUE["replicas"]).values():
        assert spec["imagePullSecrets"] == EVERY_VALUE["imagePullSecrets"]
        assert spec["nodeSelector"] == EVERY_VALUE["nodeSelector"]
        assert EVERY_VALUE["tolerations"][0] in spec["tolerations"]
        assert spec["containers"][0]["resources"] == {
            "requests": {"cpu": "500m", "memory": "256Mi"},
            "limits": {"memory": "2Gi"},
        }
        assert spec["enableServiceLinks"] is False
        assert [volume["name"] for volume in spec["volumes"]] == ["authorities"]


async def test_the_bridge_starts_from_the_pod_and_the_secret_that_the_server_holds(release, stack):
    release.install(secrets=SECRETS | {"RAGWEIR_REDIS": (await stack.redis()).url}, replicas=1)
    (spec,) = release.await_pods(1).values()
    pod = Pod(stack.launcher, spec, [release.cluster.get("secret/ragweir-bridge", release.here)])
    await pod.process.until(lambda: pod.passes("readinessProbe") and pod.passes("livenessProbe"))


def test_the_pods_go_to_different_nodes_where_there_are_no_zones(release):
    release.install(existingSecret="mine", replicas=3)
    assert {spec["nodeName"] for spec in release.await_pods(3).values()} == set(NODES)


def test_the_pods_go_to_different_zones(cluster, release, request):
    request.addfinalizer(lambda: cluster.kubectl("label", "nodes", "--all", f"{ZONE}-"))
    cluster.kubectl("label", "nodes", "large", "medium", f"{ZONE}=east")
    cluster.kubectl("label", "nodes", "small", f"{ZONE}=west")
    release.install(existingSecret="mine")
    assert [spec["nodeName"] for spec in release.await_pods(2).values()].count("small") == 1


def test_a_changed_secret_replaces_the_pods_one_at_a_time(release):
    release.install(secrets=SECRETS)
    old = set(release.await_pods(2))
    release.report(*old, ready=True)

    release.install(secrets=SECRETS | {"RAGWEIR_ADMIN_TOKEN": "another"})
    (first,) = release.await_pods(1, besides=old)
    assert old < set(release.pods())
    release.report(first, ready=True)
    (second,) = release.await_pods(1, besides={*old, first})
    assert len(old & set(release.pods())) == 1
    release.report(second, ready=True)
    until("the old pods have gone", lambda: set(release.pods()) == {first, second})


def test_gateways_are_admitted_as_restricted_and_a_changed_policy_replaces_them_in_turn(release):
    gateway = GATEWAY | {"keysSecret": "keys", "tlsSecret": "tls", "serviceType": "LoadBalancer"}
    values = {"image": "", "existingSecret": "mine", "caSecret": "authorities"}
    assert "ragweir key add" in release.install(**values, gateway=gateway)
    old = set(release.await_pods(2))
    release.report(*old, ready=True)

    release.install(**values, gateway=gateway | {"policy": f"# Changed.\n{gateway['policy']}"})
    release.await_pods(1, besides=old)
    assert old < set(release.pods())
    for spec in release.pods().values():
        assert release.cluster.get(f"configmap/{spec['volumes'][0]['configMap']['name']}", release.here)[
            "data"
        ]


def test_a_drain_leaves_one_ready_bridge_but_is_not_held_up_by_an_outage_of_redis(release):
    release.install(existingSecret="mine")
    first, second = release.await_pods(2)
    release.report(first, second, ready=True)
    release.await_healthy(2)

    assert release.evict(first).returncode == 0
    release.await_healthy(1)
    assert "disruption budget" in release.evict(second).stderr
    release.report(second, ready=False)
    release.await_healthy(0)
    assert release.evict(second).returncode == 0


def test_the_plain_manifest_is_admitted_and_the_chart_takes_it_over_with_its_pods(cluster):
    release = Release(cluster, "ragweir")
    cluster.kubectl("apply", *STRICTLY, "--filename", PLAIN_MANIFEST)
    release.await_pods(2)
    before = cluster.get("deployment/ragweir-bridge", release.here)["spec"]
    release.install("--take-ownership", image="registry.example.com/ragweir-bridge", existingSecret="ragweir")
    assert cluster.get("deployment/ragweir-bridge", release.here)["spec"] == before


def test_a_misspelt_field_would_fail_these_tests(release, tmp_path):
    """Helm 4 refuses it, and Helm 3 passes the server's warning on."""
    with pytest.raises(AssertionError, match="livenesProbe"):
        release.install(chart=edited_chart(tmp_path, "livenessProbe", "livenesProbe"), secrets=SECRETS)


def test_a_pod_that_is_not_locked_down_would_be_refused(release, tmp_path):
    release.attempt(chart=edited_chart(tmp_path, "Escalation: false", "Escalation: true"), secrets=SECRETS)
    violation = "is forbidden: violates PodSecurity"
    until(violation, lambda: violation in json.dumps(release.cluster.get("replicasets", release.here)))
    assert release.pods() == {}
