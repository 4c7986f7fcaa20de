"""Each deployment's containers, started as local processes."""

import itertools
import re
import shlex
import ssl

import httpx
import pytest
import yaml

from stepwell import Client, Tls
from stepwell.errors import Unauthenticated
from tests.deploy.containers import Container, runtime
from tests.deploy.files import ENTRYPOINT, ROOT
from tests.docs.pages import snippet
from tests.support.checks import nonempty
from tests.support.waiting import until

pytestmark = pytest.mark.timeout(400)

SERVICES = ["scheduler", "state", "toolgateway", "observer"]
STORES = ["redis", "postgresql"]
ON_KUBERNETES = snippet("docs/guides/deploy.md", "exec deploy/")
UNDER_COMPOSE = snippet("docs/guides/deploy.md", "compose.yaml exec")


def first_key(local, block):
    command = re.search(r"sh -c '.*'", block)[0]
    return local.execute("scheduler", *shlex.split(command)).stdout.strip()


def complete_a_run(client):
    handle = client.submit("support", {"messages": [{"role": "user", "content": "Where is order 7?"}]})
    assert "Friday" in handle.wait(60).output["messages"][-1]["content"]
    until(lambda: len(handle.trace().steps) >= 3)


def stop_all(local):
    assert local.stop("scheduler") == local.stop(*SERVICES[1:]) == {0}


def test_the_dev_overlay_completes_a_run_and_its_policies_admit_just_the_calls_that_it_makes(dev, starter, tmp_path):
    with runtime(tmp_path, {name: dev.container(name) for name in dev.pods}) as local:
        local.start(starter, *STORES)
        # The observer calls Redis only as it starts. A Redis that does not answer keeps that connection in sight.
        with local.frozen("redis"):
            local.launch(starter, "observer")
            at_start = until(local.calls, 100)
        local.start(starter, "scheduler", "state", "toolgateway")
        local.wait_for_probes("observer")
        key = first_key(local, ON_KUBERNETES)
        with Client(local.dns.target("stepwell:50051"), key) as client:
            complete_a_run(client)
            (member,) = client.ring().members
            # The run's one tool is a read, for which a scheduler does not call the gateway.
            client.tools()
        # The console asks a scheduler, and a gateway asks state about a key that it is shown.
        with httpx.Client(base_url=f"http://{local.containers['observer'].address}:8124", trust_env=False) as browser:
            token = re.search(r'name="token" value="([^"]+)"', browser.get("/login").text)[1]
            browser.post("/login", data={"token": token, "credential": key})
            assert member.address in browser.get("/ring").text
        with Client(local.dns.target("stepwell-toolgateway:50053"), key) as client:
            client.tools()

        # A scheduler calls another at the address that the ring gives.
        host, port = member.address.split(":")
        assert host == local.containers["scheduler"].address
        calls = at_start | local.calls() | {("scheduler", "scheduler", int(port))}
        assert calls == {
            (source, target, port)
            for source, target in itertools.product(dev.pods, repeat=2)
            for port in dev.ports(target).values()
            if dev.admits(source, target, port)
        }
        stop_all(local)


def test_production_serves_every_port_that_it_declares_and_completes_a_run_over_tls(
    cluster, production, starter, tmp_path
):
    authority = cluster.folder / "tls.crt"
    with runtime(tmp_path, {name: production.container(name) for name in production.pods}) as local:
        local.start(starter, *SERVICES)
        local.dns.names["stepwell.stepwell.svc"] = local.dns.names["stepwell"]
        address = local.dns.target("stepwell.stepwell.svc:50051")
        with Client(address, first_key(local, ON_KUBERNETES), tls=Tls(ca=authority)) as client:
            complete_a_run(client)
        with Client(address, "", tls=Tls(ca=authority)) as client, pytest.raises(Unauthenticated):
            client.tools()

        metrics = ""
        for name, container in local.containers.items():
            ports = production.ports(name)
            assert local.listening(name) == set(ports.values())
            metrics += httpx.get(f"http://{container.address}:{ports['metrics']}/metrics", trust_env=False).text
        query = production.all("ScaledObject")[0]["spec"]["triggers"][0]["metadata"]["query"]
        assert [name for name in nonempty(re.findall(r"stepwell_\w+", query)) if f"\n{name} " not in metrics] == []

        with httpx.Client(verify=ssl.create_default_context(cafile=authority), trust_env=False) as browser:
            page = browser.get(
                f"https://{local.containers['observer'].address}:8124/login",
                headers={"Host": "console.example.com"},
                extensions={"sni_hostname": "stepwell-observer"},
            )
        assert page.status_code == 200
        stop_all(local)


def test_compose_completes_a_run(composed, starter, tmp_path):
    containers = {
        name: Container(
            hostnames=[name],
            command=[*(ENTRYPOINT if name in SERVICES else []), *service["command"]],
            env={variable: value for variable, value in service["environment"].items() if value is not None},
            mounts={volume["target"]: {} for volume in service.get("volumes", [])},
            probes=[{"exec": {"command": service["healthcheck"]["test"][1:]}}],
        )
        for name, service in composed.items()
        if name in [*SERVICES, *STORES]
    }
    with runtime(tmp_path, containers) as local:
        local.start(starter, *STORES)
        local.start(starter, *SERVICES)
        with Client(local.dns.target("scheduler:50051"), first_key(local, UNDER_COMPOSE)) as client:
            complete_a_run(client)

        scraped = yaml.safe_load((ROOT / "deploy/prometheus/prometheus.compose.yml").read_text())["scrape_configs"][0]
        wanted = [(target["names"][0], target["port"]) for target in nonempty(scraped["dns_sd_configs"])]
        wanted += [(name, port["target"]) for name in SERVICES for port in composed[name].get("ports", [])]
        assert [(name, port) for name, port in wanted if port not in local.listening(name)] == []
        stop_all(local)
