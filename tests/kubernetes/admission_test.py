"""A real kube-apiserver judges the manifests. It has no controllers and no nodes."""

import json

import pytest

from manifests import OVERLAYS, find, render
from processes import free_address, run, running, wait_for

# docs/verified.md lists these as not validated in CI.
CUSTOM_KINDS = {
    *("Gateway", "GRPCRoute", "BackendTLSPolicy", "BackendTrafficPolicy", "ClientTrafficPolicy"),
    *("ScaledObject", "PodMonitor", "PrometheusRule"),
}


@pytest.fixture(scope="module")
def kubectl(tmp_path_factory, secrets):
    folder = tmp_path_factory.mktemp("cluster")
    store, peer, api = f"http://{free_address()}", f"http://{free_address()}", free_address()
    certificate, key = secrets / "vaestream-tls/tls.crt", secrets / "vaestream-tls/tls.key"
    (folder / "users.csv").write_text("secret,tester,1,system:masters\n")
    (folder / "config").touch()

    def call(*arguments, resources=(), check=True):
        return run(
            *("kubectl", f"--kubeconfig={folder}/config", f"--cache-dir={folder}/cache"),
            *(f"--server=https://{api}", f"--certificate-authority={certificate}"),
            *("--token=secret", "--request-timeout=60s", *arguments),
            input="\n".join(map(json.dumps, resources)),
            check=check,
        )

    with (
        running(
            *("etcd", f"--data-dir={folder}/etcd", f"--initial-cluster=default={peer}"),
            *(f"--listen-client-urls={store}", f"--advertise-client-urls={store}"),
            *(f"--listen-peer-urls={peer}", f"--initial-advertise-peer-urls={peer}"),
        ) as etcd,
        running(
            *("kube-apiserver", f"--etcd-servers={store}", "--bind-address=127.0.0.1"),
            *(f"--secure-port={api.split(':')[1]}", "--advertise-address=127.0.0.1"),
            *("--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.96.0.0/24"),
            *(f"--tls-cert-file={certificate}", f"--tls-private-key-file={key}"),
            *(f"--token-auth-file={folder}/users.csv", "--authorization-mode=RBAC"),
            *(f"--service-account-key-file={key}", f"--service-account-signing-key-file={key}"),
            f"--service-account-issuer=https://{api}",
        ) as server,
    ):
        wait_for(lambda: call("get", "--raw=/readyz", check=False).returncode == 0, etcd, server)
        call("apply", "-f-", resources=[find("cpu", "Namespace")])
        # A controller's job, and no Pod is admitted without it.
        call("create", "serviceaccount", "default", "--namespace=vaestream")
        yield call


def pod_of(deployment):
    template = deployment["spec"]["template"]
    metadata = template["metadata"] | {k: deployment["metadata"][k] for k in ("name", "namespace")}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]}


def create(kubectl, resources, check=True):
    flags = ("--dry-run=server", "--validate=strict", "--warnings-as-errors", "--output=name")
    return kubectl("create", *flags, "-f-", resources=resources, check=check)


@pytest.mark.parametrize("overlay", OVERLAYS)
def test_resources_and_their_pods_are_admitted(kubectl, overlay):
    resources = [r for r in render(overlay) if r["kind"] not in CUSTOM_KINDS]
    flags = ("--server-side", "--validate=strict", "--warnings-as-errors", "--output=name")
    applied = kubectl("apply", *flags, "-f-", resources=resources)
    assert len(applied.stdout.split()) == len(resources)
    # The level is enforced on Pods alone.
    pods = [pod_of(r) for r in resources if r["kind"] == "Deployment"]
    assert sorted(create(kubectl, pods).stdout.split()) == [
        "pod/vaestream",
        "pod/vaestream-balancer",
    ]


def test_a_pod_that_is_only_baseline_is_refused(kubectl):
    pod = pod_of(find("gpu", "Deployment"))
    del pod["spec"]["initContainers"][0]["securityContext"]["capabilities"]
    assert 'forbidden: violates PodSecurity "restricted' in create(kubectl, [pod], False).stderr


def test_a_misspelt_field_is_refused(kubectl):
    pod = pod_of(find("cpu", "Deployment"))
    pod["spec"]["terminationGracePeriod"] = 30
    assert "unknown field" in create(kubectl, [pod], check=False).stderr


def test_only_the_full_overlay_has_custom_resources():
    found = {overlay: {r["kind"] for r in render(overlay)} & CUSTOM_KINDS for overlay in OVERLAYS}
    assert found == {"cpu": set(), "gpu": set(), "full": CUSTOM_KINDS}


@pytest.mark.parametrize("overlay", OVERLAYS)
def test_services_and_budgets_select_their_pods(overlay):
    resources = render(overlay)
    pods = [pod_of(r) for r in resources if r["kind"] == "Deployment"]
    for resource in (r for r in resources if r["kind"] in ("Service", "PodDisruptionBudget")):
        selector = resource["spec"]["selector"]
        labels = selector.get("matchLabels", selector)
        [pod] = (p for p in pods if labels.items() <= p["metadata"]["labels"].items())
        assert pod["metadata"]["name"] == resource["metadata"]["name"].removesuffix("-headless")
        ports = {p["name"]: p["containerPort"] for p in pod["spec"]["containers"][0]["ports"]}
        # A headless Service maps no ports.
        assert all(ports[p["targetPort"]] == p["port"] for p in resource["spec"].get("ports", []))
