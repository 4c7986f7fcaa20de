"""Deploys and rollbacks of real schedulers."""

import contextlib
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from stepwell import Client, errors
from tests.docs.pages import snippet
from tests.docs.terminal import Terminal
from tests.support.waiting import until
from tests.versions.fleet import Fleet

pytestmark = [pytest.mark.slow, pytest.mark.timeout(300)]

HELLO = {"messages": [{"role": "user", "content": "Hello"}]}


@pytest.fixture
def fleet(tmp_path, request):
    with Fleet(tmp_path, **getattr(request, "param", {})) as fleet:
        yield fleet


def paused(client, agent="shop", plan="ask"):
    run = client.submit(agent, HELLO if agent == "payer" else {"plan": plan})
    assert run.wait(30).state == "PAUSED"
    return run


def labels_of(run):
    done = run.wait(60)
    assert (done.state, done.version_changes) == ("SUCCEEDED", []), done
    return set(done.output["seen"])


def answered(run):
    run.resume("yes")
    return labels_of(run)


def states(client, agent="shop"):
    return {one.version: one.state for one in client.versions(agent)}


@contextlib.contextmanager
def load(address, key, finished):
    """Four users, every other run of whom pauses and is resumed."""
    ending = threading.Event()

    def user():
        with Client(address, key) as client:
            while not ending.is_set():
                finished.append(labels_of(client.submit("shop", {"plan": "work"})))
                finished.append(answered(paused(client)))

    with ThreadPoolExecutor(4) as pool:
        users = [pool.submit(user) for _ in range(4)]
        try:
            yield
        finally:
            ending.set()
    for one in users:
        one.result()


@pytest.mark.parametrize("fleet", [{"auth": True}], indirect=True, ids=["with-keys"])
def test_no_run_changes_version_through_a_rolling_deploy_and_a_rollback_under_load(fleet, tmp_path):
    def carry_on():
        before = len(finished)
        until(lambda: len(finished) > before + 8, 60)

    client, finished = fleet.client, []
    fleet.start(0, "old", kept=True)
    key = fleet.key()
    cron = client.create_cron("helper", "* * * * * *", {"plan": "work"})
    fleet.start(1, "old")
    until(lambda: client.count_runs(agent="helper"))
    client.delete_cron(cron.id)
    metrics = httpx.get(f"{fleet.http_urls[0]}/metrics", headers={"x-api-key": fleet.api_key}, timeout=30).text
    assert 'stepwell_cron_ticks_total{outcome="started"} 0.0' in metrics, "a kept scheduler has taken a tick"
    with load(fleet.address, key, finished):
        on_old = [paused(client) for _ in range(6)]
        parent = paused(client, plan="delegate")
        carry_on()

        fleet.start(2, "new")
        fleet.start(3, "new", kept=True)
        on_new = [paused(client) for _ in range(6)]
        old, new = on_old[0].get().agent_version, on_new[0].get().agent_version
        assert answered(on_old.pop()) == {"old"}
        fleet.stop(1)
        carry_on()
        assert states(client) == {new: "CURRENT", old: "SERVING"}
        thread = f"{fleet.http_urls[2]}/threads/{on_old[0].session}/state"
        assert httpx.get(thread, headers={"x-api-key": key}, timeout=30).json()["next"] == ["ask_old"]
        assert httpx.get(thread, headers={"x-api-key": fleet.key(user="stranger")}, timeout=30).status_code == 404
        with Client(fleet.addresses[2], key) as at_new:
            assert at_new.session(on_old[0].session).state().next_nodes == ["ask_old"]
        assert (answered(on_old.pop()), answered(on_new.pop()), answered(parent)) == ({"old"}, {"new"}, {"old"})
        assert client.submit("shop", {"plan": "fail"}).wait(30).agent_version == new
        with pytest.raises(errors.UnknownAgent, match="only kept"):
            client.submit("only_old", {"plan": "work"})
        assert labels_of(client.submit("shop", {"plan": "call only_old"})) == {"new", "old"}
        assert labels_of(client.submit("shop", {"plan": f"read {on_old[0].session}"})) == {"new", "ask_old"}
        as_an_end_user_of_an_old_scheduler(fleet)

        fleet.start(1, "old")
        assert labels_of(client.submit("shop", {"plan": "work"})) == {"old"}
        fleet.stop(2)
        carry_on()
        assert states(client) == {old: "CURRENT", new: "SERVING"}

    assert {frozenset(labels) for labels in finished} == {frozenset({"old"}), frozenset({"new"})}
    assert {run.id for run in client.runs(version=new, state="paused")} == {run.id for run in on_new}
    figures = {one.version: one for one in client.versions("shop")}
    assert [(one.unfinished_runs, one.failed_runs, one.schedulers) for one in (figures[old], figures[new])] == [
        (4, 0, ["scheduler-0", "scheduler-1"]),
        (5, 2, ["scheduler-3"]),
    ]
    follow_the_guide(fleet, tmp_path, new, on_new)
    assert [answered(run) for run in on_old + on_new] == [{"old"}] * 4 + [{"new"}] * 5


def as_an_end_user_of_an_old_scheduler(fleet):
    """What it may write and read is for the new graph to say."""
    with Client(fleet.address, key := fleet.key(user="ann")) as ann:
        assert ann.submit("shop", {"plan": "fail", "only_new": "given"}).wait(30).output["only_new"] == "given"
    with httpx.Client(base_url=fleet.http_urls[0], headers={"x-api-key": key}, timeout=30) as http:
        thread = f"/threads/{http.post('/threads', json={}).json()['thread_id']}"
        output = http.post(f"{thread}/runs/wait", json={"assistant_id": "shop", "input": {"plan": "work"}}).json()
        assert output["only_new"] == http.get(f"{thread}/state").json()["values"]["only_new"] == "set"
        assert http.post(f"{thread}/history", json={"metadata": {"private": 1}}).status_code == 403


def follow_the_guide(fleet, folder, version, waiting):
    with Terminal(folder, STEPWELL_API_KEY=fleet.api_key) as terminal:
        terminal.deployment = fleet
        (listed,) = terminal.run(snippet("docs/guides/versions.md", "stepwell versions\n"))
        shown = snippet("docs/guides/versions.md", "UNFINISHED")
        assert listed.out.splitlines()[0].split() == shown.splitlines()[0].split()
        of_shop, runs = terminal.run(snippet("docs/guides/versions.md", "--since 2h"), VERSION=version)
        assert of_shop.out.splitlines()[2].split()[:4] == ["shop", version, "SERVING", str(len(waiting))]
        assert {line.split()[0] for line in runs.out.splitlines()[1:]} == {run.id for run in waiting}
        printed = []
        with terminal.inside():
            snippet("docs/guides/versions.md", "client.versions").execute(print=lambda *row: printed.append(row))
        assert (printed[1][0], printed[1][3]) == (version, len(waiting))


def test_a_run_waits_out_its_versions_crash_and_shows_the_change_once_that_is_gone(fleet, tmp_path):
    client = fleet.client
    fleet.start(1, "old")
    with Client(fleet.addresses[1]) as early:
        asking, by_http, stranded = (client.run(paused(early).id) for _ in range(3))
        first, second = (client.run(paused(early, "payer").id) for _ in range(2))
    fleet.start(0, "new")

    # The new scheduler's graph has neither this node nor these keys.
    session = client.session(asking.get().session)
    assert (session.state().next_nodes, asking.get().output["only_old"]) == (["ask_old"], "set")
    assert session.update_state({"only_old": "edited"}, as_node="first").values["only_old"] == "edited"
    thread = f"{fleet.http}/threads/{by_http.get().session}"
    httpx.post(f"{thread}/state", json={"values": {"only_old": "edited"}, "as_node": "first"}).raise_for_status()
    state = httpx.get(f"{thread}/state").json()
    assert (state["next"], state["values"]["only_old"]) == (["ask_old"], "edited")
    resume = {"assistant_id": "shop", "command": {"resume": "yes", "update": {"only_old": "sent"}}}
    assert set(httpx.post(f"{thread}/runs/wait", json=resume, timeout=30).json()["seen"]) == {"old"}
    assert by_http.get().state == "SUCCEEDED"

    fleet.stop(1, signal.SIGKILL)
    old = first.get().agent_version
    until(lambda: states(client, "payer")[old] == "RESTARTING")
    approval = first.approve(first.calls()[0].id).approval
    assert (approval.asked_version, approval.changed_version) == (old, "")
    assert labels_of(client.submit("shop", {"plan": "work"})) == {"new"}
    fleet.start(1, "old")
    assert until(lambda: (run := first.get()).state == "SUCCEEDED" and run).output["messages"][-1]["content"] == "old"
    assert labels_of(client.submit("shop", {"plan": "work"})) == {"new"}, "its return was taken for a rollback"

    fleet.stop(1)
    new, gone = client.versions("payer")
    assert (gone.version, gone.state, gone.unfinished_runs) == (old, "GONE", 1)
    with pytest.raises(errors.IncompatibleAgent, match="ask_old"):
        stranded.resume("yes")
    assert "code has changed" in httpx.get(f"{fleet.console}/inbox").text
    (interrupt,) = httpx.get(f"{fleet.http}/threads/{second.get().session}/state").json()["interrupts"]
    assert f"{old} asked, and version {new.version} will" in interrupt["value"]["action_requests"][0]["description"]
    with Terminal(tmp_path) as terminal:
        terminal.deployment, change = fleet, f"asked under {old}, runs under {new.version}"
        assert change in terminal.run("stepwell approvals")[0].out
        second.approve(second.calls()[0].id)
        done = until(lambda: (run := second.get()).state == "SUCCEEDED" and run)
        calls, trace = terminal.run(f"stepwell runs calls {second.id}; stepwell trace {second.id}")
    assert [(one.from_version, one.to_version) for one in done.version_changes] == [(old, new.version)]
    assert (done.output["messages"][-1]["content"], first.calls()[0].approval.changed_version) == ("new", "")
    assert change in calls.out
    for text in (trace.out, httpx.get(f"{fleet.console}/runs/{second.id}").text):
        assert f"went on under version {new.version}" in text


@pytest.mark.parametrize("fleet", [{"auth": True, "sign_in": True}], indirect=True, ids=["with-sign-in"])
def test_the_projects_handlers_hold_for_a_state_that_another_version_reads(fleet):
    def ask(user, method, url, body=None):
        return httpx.request(method, url, json=body, headers={"authorization": f"Bearer {user}"}, timeout=30)

    fleet.start(1, "old")
    threads = {}
    for user in ("ann", "ann-object"):
        threads[user] = ask(user, "POST", f"{fleet.http_urls[1]}/threads", {}).json()["thread_id"]
        run = {"assistant_id": "shop", "input": {"plan": "ask"}}
        ask(user, "POST", f"{fleet.http_urls[1]}/threads/{threads[user]}/runs/wait", run).raise_for_status()
    fleet.start(0, "new")

    for owner, thread in threads.items():
        state = f"{fleet.http}/threads/{thread}/state"
        assert httpx.get(state).status_code == 401
        for other in ("bob", "bob-object"):
            assert ask(other, "GET", state).status_code == 404
            assert ask(other, "POST", state, {"values": {"plan": "forged"}}).status_code == 404
        seen = ask(owner, "GET", state).json()
        assert (seen["next"], seen["values"]["plan"]) == (["ask_old"], "ask")
