"""`stepwell check --against`: other code, on a deployment's unfinished runs."""

import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import pytest

from stepwell import Client
from stepwell._cli import execute
from stepwell._wire.status import from_rpc_error
from stepwell.v1 import upgrade_pb2 as pb
from stepwell.v1.run_state_pb2 import ReadRunResponse
from stepwell.v1.upgrade_pb2_grpc import UpgradeServiceStub
from tests.docs.pages import snippet
from tests.support.probing import deploy
from tests.support.waiting import until

pytestmark = pytest.mark.slow

SHOP = Path(__file__).parent / "shop"
LOST_ASK = "it needs the node 'ask', which this code lacks"


@pytest.fixture(scope="module")
def deployment(tmp_path_factory):
    with deploy(tmp_path_factory.mktemp("probes"), SHOP / "stepwell.toml", auth=True) as running:
        yield running


@pytest.fixture(scope="module")
def runs(deployment):
    """One unfinished run of each kind, by name, and some that have ended."""
    client = deployment.client

    def paused(agent, input, client=client, **options):
        run = client.submit(agent, input, **options).wait(60)
        assert run.state == "PAUSED", run
        return run.id

    client.put_item(["plans"], "gold", {"node": "ask"})
    found = {
        "question": paused("review", {"value": 1}, session="s", secrets={"TOKEN": "hidden"}),
        "queued": client.submit("review", {"value": 1}, session="s").id,
        "delayed": client.submit("retired", {"value": 1}, delay=3600).id,
        "running": client.submit("review", {"value": "busy"}).id,
        "subgraph": paused("nested", {"value": 1}),
        "parent": paused("parent", {"value": 1}),
        "changed class": paused("ordering", {"value": "Order"}),
        "lost class": paused("ordering", {"value": "Coupon"}),
        "approval": paused("support", {"messages": ["refund"]}),
        "factory": paused("made", {"value": 1}),
    }
    (found["child"],) = (child.id for child in client.run(found["parent"]).children())
    for tenant in ("a-idle", "zeta"):
        with Client(deployment.address, deployment.key(tenant=tenant)) as other:
            assert other.submit("support", {"messages": ["Hi"]}).wait(60).state == "SUCCEEDED"
            if tenant == "zeta":
                found["other tenant"] = paused("review", {"value": 1}, other)
    until((deployment.probe_dir / "busy").exists)
    yield found
    client.run(found["running"]).cancel()


@pytest.fixture
def check(deployment, runs, tmp_path):
    """Run the command in a copy of the project, which has changed as named."""
    shutil.copytree(SHOP, tmp_path, dirs_exist_ok=True)

    def run(changes, *words, key=deployment.api_key):
        with (tmp_path / "changing.py").open("a") as module:
            module.write(f"# {changes}\n" if changes else "")
        if "retired" in changes:
            (tmp_path / "stepwell.toml").write_text((SHOP / "stepwell.toml").read_text().replace("retired =", "# "))
        env = os.environ | {"CHANGES": changes, "STEPWELL_API_KEY": key}
        command = snippet("docs/guides/trying-changes.md", "check --against").local(
            {"stepwell.internal:50051": "ADDRESS"}
        )
        command = [word.replace("ADDRESS", deployment.address) for word in command.split()]
        done = subprocess.run([sys.executable, "-m", *command, *words], cwd=tmp_path, env=env, capture_output=True)
        assert done.stdout, done.stderr.decode()
        return done.returncode, done.stdout.decode()

    return run


def ask(deployment, key, request):
    with grpc.insecure_channel(deployment.address) as channel:
        call = getattr(UpgradeServiceStub(channel), type(request).__name__.removesuffix("Request"))
        try:
            return call(request, metadata=[("authorization", f"Bearer {key}")])
        except grpc.RpcError as error:
            return from_rpc_error(error, "the scheduler").reason


def test_a_harmless_change_can_continue_every_run(check, runs):
    status, out = check("prompt")

    assert (status, out.splitlines()[-1]) == (0, "12 unfinished runs in all tenants: 12 can continue, 0 cannot.")


def test_each_run_that_cannot_continue_is_listed_with_its_reason_and_nothing_changes(check, runs, deployment):
    def everything():
        found = [
            deployment.client.run(id).get() for name, id in runs.items() if name not in ("other tenant", "running")
        ]
        return found, list(deployment.client.approvals()), deployment.client.get_item(["plans"], "gold")

    before = everything()
    status, out = check("node class tool retired factory", "--json")
    report, names = json.loads(out)["runs"], {id: name for name, id in runs.items()}

    assert {names[one["run"]]: one["reason"] for one in report["incompatible"]} == {
        **dict.fromkeys(("question", "running", "subgraph", "child", "other tenant"), LOST_ASK),
        "delayed": "this code has no agent 'retired'",
        "changed class": "it needs a class changing.Order that takes its stored values, which this code lacks",
        "lost class": "it needs the class changing.Coupon, which this code lacks",
        "approval": "its call of 'refund' waits for approval, and cannot run: the tool now needs 'reason'",
    }
    assert [(names[one["run"]], one["reason"]) for one in report["unchecked"]] == [
        ("factory", "RuntimeError: a check only reads, so it cannot call WriteItems")
    ]
    assert (status, report["compatible"], everything()) == (1, 2, before)


def test_a_run_that_could_not_be_checked_is_no_pass(check, runs):
    status, out = check("factory", "--agent=made")

    assert (status, runs["factory"] in out) == (1, True)
    assert out.endswith("1 unfinished run in all tenants: 0 can continue, 0 cannot, 1 could not be checked.\n")


def test_an_admin_checks_its_own_tenant(check, runs, deployment):
    status, out = check("node", key=deployment.key(tenant="zeta", role="admin"))

    shown = snippet("docs/guides/trying-changes.md", "Runs that cannot be continued")
    assert (status, out[-len(shown) :].replace(runs["other tenant"], shown.splitlines()[2].split()[0])) == (1, shown)


def test_pages_hold_each_unfinished_run_once(deployment, runs):
    request, listed = pb.ListUnfinishedRunsRequest(page_size=2), []
    while not listed or request.page_token:
        page = ask(deployment, deployment.api_key, request)
        listed += page.run_ids
        request.page_token = page.next_page_token

    assert sorted(listed) == sorted(runs.values())
    assert ask(deployment, deployment.api_key, pb.ListUnfinishedRunsRequest(page_token="7")) == "INVALID_ARGUMENT"


def test_only_an_operator_reads_another_tenant_and_nobody_reads_secrets(deployment, runs):
    admin = deployment.key(tenant="zeta", role="admin")
    query = pb.StoredDataQuery(run={"run": {"tenant": "default", "run_id": runs["question"]}}).SerializeToString()
    listed = ask(deployment, admin, pb.ListUnfinishedRunsRequest(page_token='["default", ""]'))

    assert listed.run_ids == [runs["other tenant"]]
    assert ask(deployment, admin, pb.ReadStoredDataRequest(tenant="default", query=query)) == "PERMISSION_DENIED"
    assert ask(deployment, admin, pb.ReadStoredDataRequest(query=query)) == "RUN_NOT_FOUND"
    found = ReadRunResponse.FromString(ask(deployment, deployment.api_key, pb.ReadStoredDataRequest(query=query)).data)
    assert (found.run.run.id, found.spec.sealed_secrets) == (runs["question"], b"")


def test_a_deployment_that_lacks_the_check_or_is_not_there_is_explained(tmp_path):
    def check():
        command = [sys.executable, "-m", "stepwell", "check", "--against", address]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        return done.stderr if done.returncode == 1 else ""

    (tmp_path / "stepwell.toml").touch()
    server = grpc.server(ThreadPoolExecutor(1))
    address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    try:
        assert "earlier release" in check()
    finally:
        server.stop(None).wait()
    assert "give --against" in check()


@pytest.mark.parametrize("words", [["--against="], ["--agent=review"]])
def test_a_check_with_no_address_is_refused(words):
    assert execute(["check", *words]) == 2
