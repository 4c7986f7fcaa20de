"""The manifests, as a real API server takes them."""

import json
import re
from ipaddress import IPv4Address

import pytest
import yaml

from stepwell._config import Settings
from stepwell._sql.engines import POOL_SIZE
from tests.deploy.files import DOCKERFILE, IMAGE, ROOT, run
from tests.deploy.objects import COMPONENT
from tests.monitoring.prometheus import DASHBOARDS, program
from tests.support.checks import nonempty

pytestmark = pytest.mark.timeout(400)

SERVICES = ["observer", "scheduler", "state", "toolgateway"]
COMPONENTS = sorted(folder.name for folder in (ROOT / "deploy/k8s/components").iterdir())


@pytest.fixture(params=["dev", "production"])
def namespace(request):
    return request.getfixturevalue(request.param)


def create_again(cluster, pod, **options):
    """As a user, who sees the warnings that a controller would keep to itself."""
    metadata = {"name": "again", "namespace": pod["metadata"]["namespace"]}
    copy = json.dumps({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": pod["spec"]})
    return cluster.kubectl("create", "--dry-run=server", "--filename=-", input=copy, **options)


def try_applying(cluster, path):
    return cluster.kubectl(
        "apply", "--server-side", "--force-conflicts", "--dry-run=server", f"--kustomize={path}"
    ).stdout


def test_the_base_and_the_production_overlay_apply_as_they_are(cluster, production):
    for path in ("base", "overlays/production"):
        applied = try_applying(cluster, f"deploy/k8s/{path}")
        assert applied.count("deployment.apps/") == len(SERVICES)


@pytest.mark.parametrize("component", COMPONENTS)
def test_each_component_applies_alone_on_an_overlay_that_lacks_it(cluster, dev, production, component):
    (overlay := cluster.folder / f"deploy/k8s/overlays/with-{component}").mkdir()
    base, namespace = ("production", "stepwell") if component == "postgresql" else ("dev", "stepwell-dev")
    spec = {"namespace": namespace, "resources": [f"../{base}"], "components": [f"../../components/{component}"]}
    (overlay / "kustomization.yaml").write_text(json.dumps(spec))

    assert try_applying(cluster, overlay).count("deployment.apps/") == len(SERVICES)


def test_pod_security_admits_each_pod_with_no_warning_and_refuses_a_laxer_one(cluster, namespace):
    for pod in namespace.pods.values():
        create_again(cluster, pod)
    lax = json.loads(json.dumps(namespace.pods["state"]))
    del lax["spec"]["containers"][0]["securityContext"]["capabilities"]

    refused = create_again(cluster, lax, check=False)

    assert refused.returncode == 1
    assert re.search('Forbidden.*violates PodSecurity "restricted', refused.stderr)


@pytest.mark.parametrize(
    ("change", "complaint"),
    [({"hostPID": True}, "Warning: would violate PodSecurity"), ({"enableServiceLink": False}, "unknown field")],
)
def test_a_mere_warning_fails_these_tests(cluster, dev, change, complaint):
    patch = json.dumps({"spec": {"template": {"spec": change}}})

    result = cluster.kubectl(
        "patch", "deploy/stepwell-state", "-n", "stepwell-dev", "--dry-run=server", f"--patch={patch}", check=False
    )

    assert result.returncode == 1
    assert complaint in result.stderr


def test_each_service_has_its_own_budget_and_one_autoscaler(production):
    budgets = [production.selected(one["spec"]["selector"]) for one in production.all("PodDisruptionBudget")]
    scalers = production.all("HorizontalPodAutoscaler") + production.all("ScaledObject")

    assert budgets == [[name] for name in SERVICES]
    assert sorted(one["spec"]["scaleTargetRef"]["name"] for one in scalers) == [
        one["metadata"]["name"] for one in production.all("Deployment")
    ]


def test_each_address_names_a_headless_service_and_each_service_a_port_of_its_pods(namespace):
    services = {one["metadata"]["name"]: one["spec"] for one in namespace.all("Service")}
    env = namespace.container("scheduler").env

    for name in SERVICES:
        service = services[env[f"STEPWELL_{name.upper()}_ADDRESS"].partition(":")[0]]
        assert (service["clusterIP"], namespace.selected({"matchLabels": service["selector"]})) == ("None", [name])
    for service in services.values():
        (pod,) = namespace.selected({"matchLabels": service["selector"]})
        assert all(namespace.ports(pod)[port["targetPort"]] == port["port"] for port in nonempty(service["ports"]))


@pytest.mark.parametrize("name", SERVICES)
def test_a_pod_has_time_to_drain_and_only_the_settings_that_it_needs(namespace, name):
    pod, env = namespace.pods[name]["spec"], namespace.container(name).env
    grace = Settings(scheduler={"grace": env["STEPWELL_SCHEDULER__GRACE"]}).scheduler.grace

    pause = pod["containers"][0]["lifecycle"]["preStop"]["sleep"]["seconds"]
    assert pod["terminationGracePeriodSeconds"] >= pause + grace + 10
    assert "{runAsUser}:{runAsGroup}".format(**pod["securityContext"]) == IMAGE["USER"]
    assert any(f"useradd --uid {pod['securityContext']['runAsUser']} " in text for _, text in DOCKERFILE)
    assert not pod["enableServiceLinks"]
    assert ["projected" in volume for volume in pod["volumes"]].count(True) == 0, "it has a token for the API server"
    # Stepwell ignores a variable that it does not know.
    known = {"ADDRESS", *map(str.upper, Settings.model_fields)}
    assert {variable.removeprefix("STEPWELL_").partition("__")[0] for variable in env} <= known
    stores = {"STEPWELL_REDIS_URL", "STEPWELL_DATABASE_URL"}
    assert env.keys() & {"STEPWELL_SECRETS_KEY", *stores} == (
        {"STEPWELL_SECRETS_KEY"} if name == "scheduler" else stores
    )


@pytest.mark.parametrize("name", ["observer", "state", "toolgateway"])
def test_a_pod_that_keeps_data_has_an_hour_to_migrate_it(namespace, name):
    probe = namespace.pods[name]["spec"]["containers"][0]["startupProbe"]
    (deployment,) = (one for one in namespace.all("Deployment") if one["metadata"]["name"] == f"stepwell-{name}")

    assert 3600 <= probe["periodSeconds"] * probe["failureThreshold"] < deployment["spec"]["progressDeadlineSeconds"]


def test_postgresql_has_connections_for_every_pod_of_a_rollout_at_full_scale(dev, production):
    scalers = [one["spec"] for one in production.all("HorizontalPodAutoscaler")]
    pods = sum(one["maxReplicas"] for one in scalers if one["scaleTargetRef"]["name"] != "stepwell-scheduler")
    limit = re.search(r"max_connections=(\d+)", " ".join(dev.container("postgresql").command))[1]

    assert 0 < 1.25 * pods * POOL_SIZE < int(limit)


def test_the_manifests_hold_no_secret(cluster, production):
    for overlay in ("dev", "mine"):
        assert "Secret" not in {one["kind"] for one in nonempty(cluster.render(f"deploy/k8s/overlays/{overlay}"))}


@pytest.mark.parametrize(
    ("labels", "ports"),
    [
        ({}, set()),
        ({"stepwell-client": "true"}, {("scheduler", "grpc"), ("scheduler", "http"), ("observer", "http")}),
        ({"kubernetes.io/metadata.name": "monitoring"}, {(name, "metrics") for name in SERVICES}),
    ],
)
def test_another_namespace_reaches_only_what_its_labels_allow(production, labels, ports):
    assert ports == {
        (pod, name)
        for pod in production.pods
        for name, port in production.ports(pod).items()
        if production.admits(labels, pod, port)
    }


@pytest.mark.parametrize(
    ("address", "port", "callers"),
    [
        ("203.0.113.7", 443, ["observer", "scheduler", "toolgateway"]),
        ("203.0.113.7", 80, []),
        ("10.1.2.3", 443, []),
        ("10.1.2.3", 6379, ["observer", "state", "toolgateway"]),
        ("10.1.2.3", 5432, ["observer", "state", "toolgateway"]),
        ("10.96.0.10", 53, SERVICES),
    ],
)
def test_policies_let_pods_out_only_to_dns_the_stores_and_public_https(production, address, port, callers):
    assert [pod for pod in SERVICES if production.admits(pod, IPv4Address(address), port)] == callers


def test_every_pod_is_scraped_with_the_label_that_alerts_and_dashboards_need(production):
    (monitor,) = (one["spec"] for one in production.all("PodMonitor"))
    (endpoint,) = monitor["podMetricsEndpoints"]

    assert [
        pod for pod in production.selected(monitor["selector"]) if endpoint["port"] in production.ports(pod)
    ] == SERVICES
    source = "__meta_kubernetes_pod_label_" + re.sub(r"\W", "_", COMPONENT)
    assert {"sourceLabels": [source], "targetLabel": "service"} in endpoint["relabelings"]


def test_the_cluster_gets_todays_alerts_and_dashboards(cluster, production):
    folder = "deploy/k8s/components/monitoring"
    cluster.follow(f"{folder}/wrap_alerts.sh")
    (dashboards,) = (
        one for one in production.all("ConfigMap") if "grafana_dashboard" in one["metadata"].get("labels", {})
    )

    assert (cluster.folder / folder / "alerts.yaml").read_text() == (ROOT / folder / "alerts.yaml").read_text(), (
        f"run {folder}/wrap_alerts.sh"
    )
    assert production.all("PrometheusRule")[0]["spec"] == yaml.safe_load(
        (ROOT / "deploy/prometheus/alerts.yml").read_text()
    )
    assert {name: json.loads(text) for name, text in dashboards["data"].items()} == {
        f"stepwell-{name}.json": dashboard for name, dashboard in DASHBOARDS.items()
    }


def test_keda_counts_the_queue_once_and_the_runs_that_are_held(production, tmp_path):
    trigger = production.all("ScaledObject")[0]["spec"]["triggers"][0]["metadata"]

    def case(queued, held, expected):
        series = [
            {"series": f'stepwell_{name}{{instance="{index}"}}', "values": str(value)}
            for name, values in (("queue_depth", queued), ("runs_held", held))
            for index, value in enumerate(values)
        ]
        samples = [{"labels": "{}", "value": value} for value in expected]
        query = {"expr": trigger["query"], "eval_time": "0s", "exp_samples": samples}
        return {"interval": "1m", "input_series": series, "promql_expr_test": [query]}

    cases = [
        case(queued=[500, 500], held=[2000, 2000], expected=[4500]),
        case(queued=[0, 0], held=[1500, 1500, 1500], expected=[4500]),
        case(queued=[7, 7], held=[], expected=[7]),
        case(queued=[], held=[10], expected=[]),
    ]
    (tmp_path / "cases.yml").write_text(yaml.safe_dump({"tests": cases}))

    assert "SUCCESS" in run([program("promtool"), "test", "rules", tmp_path / "cases.yml"]).stdout
    assert int(trigger["threshold"]) < Settings().scheduler.max_runs
