"""The overlay that keeps an old version beside a deployment."""

from ipaddress import IPv4Address

import pytest

from stepwell._config import Settings
from tests.deploy.conftest import KINDS, read
from tests.docs.pages import snippet

pytestmark = pytest.mark.timeout(400)

KEPT = "kept-scheduler"


def test_kept_schedulers_join_a_deployment_out_of_clients_reach_and_leave_it_as_it_was(cluster, production):
    def names():
        found = cluster.get("stepwell", f"{KINDS},serviceaccounts")
        return {(one["kind"], one["metadata"]["name"]) for one in found if one["kind"] != "Pod"}

    before, own = names(), cluster.folder / "deploy/k8s/overlays/kept/kustomization.yaml"
    own.write_text(own.read_text().replace("../production", "../mine").replace("stepwell:0.2.0", "my-agents:old"))
    cluster.follow(snippet("docs/guides/versions.md", "kubectl apply"))
    try:
        both = read(cluster, "stepwell", 6)
    finally:
        cluster.follow(snippet("docs/guides/versions.md", "kubectl delete"))
        # This control plane has no garbage collector.
        cluster.kubectl("delete", "replicasets,pods", "--namespace=stepwell", "--selector=stepwell-kept")

    kept, usual = both.container(KEPT), both.container("scheduler")
    assert both.pods[KEPT]["spec"]["containers"][0]["image"] == "my-agents:old"
    assert Settings(scheduler={"kept": kept.env.pop("STEPWELL_SCHEDULER__KEPT")}).scheduler.kept
    assert (kept.env, kept.command, kept.mounts.keys(), kept.hostnames) == (
        usual.env,
        usual.command,
        usual.mounts.keys(),
        [],
    )
    for kind in ("Deployment", "PodDisruptionBudget"):
        assert sorted(both.selected(one["spec"]["selector"]) for one in both.all(kind)) == [
            [one] for one in sorted(both.pods)
        ]
    for pod in both.pods:
        for port in both.ports(pod).values():
            assert both.admits(KEPT, pod, port) == both.admits("scheduler", pod, port), (pod, port)
    assert both.admits("scheduler", KEPT, 50051)
    assert both.admits(KEPT, IPv4Address("203.0.113.7"), 443)
    assert not any(both.admits({"stepwell-client": "true"}, KEPT, port) for port in both.ports(KEPT).values())
    assert names() == before
