"""A project with an `auth` section, as its signed-in users find it."""

import contextlib
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from langgraph_sdk import get_sync_client

from tests.parity import servers
from tests.project_auth.conftest import CONFIG

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    @contextlib.contextmanager
    def serving(start, folder):
        shutil.copytree(CONFIG.parent, folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.toml"))
        # LangGraph's server has no child runs.
        source = (folder / "notes.py").read_text()
        (folder / "notes.py").write_text(source.replace("from stepwell.agents import arun_agent", ""))
        with start(folder, servers.NO_TELEMETRY) as url, get_sync_client(url=url, api_key=None, timeout=60) as sdk:
            yield servers.Server(sdk, [])

    with contextlib.ExitStack() as stack, ThreadPoolExecutor() as pool:
        both = [serving(one, tmp_path_factory.mktemp("project")) for one in (servers.stepwell, servers.langgraph_dev)]
        yield list(pool.map(stack.enter_context, both))


def signed_in(name):
    return {"headers": {"Authorization": f"Bearer {name}:token-of-{name}"}}


def test_a_user_reaches_the_graph_and_the_handlers_changes_are_kept(same):
    def script(server):
        ann, sdk = signed_in("ann"), server.sdk
        thread = sdk.threads.create(metadata={"owner": "bob", "plan": "gold"}, **ann)
        said = [sdk.runs.wait(id, "notes", input={"topic": "x"}, **ann) for id in (thread["thread_id"], None)]
        made = sdk.runs.wait(None, "made", input={}, **ann)
        return thread, said, made, sdk.runs.list(thread["thread_id"], **ann)[0]["metadata"]["owner"]

    thread, said, made, owner = same(script)

    assert (thread["metadata"], made["topic"], owner) == ({"owner": "ann"}, "ann", "ann")
    assert said[0]["seen"] == {"user": "ann", "token": "token-of-ann", "tier": "basic", "answer": None}


def test_each_user_gets_the_same_status_from_each_route_of_a_thread(same):
    def script(server):
        sdk, ann = server.sdk, signed_in("carol")
        thread = sdk.threads.create(metadata={"members": ["member"]}, **ann)["thread_id"]
        run = sdk.runs.create(thread, "notes", input={}, **ann)["run_id"]
        sdk.runs.join(thread, run, **ann)
        asked = [("GET", ""), ("GET", "/state"), ("GET", f"/runs/{run}"), ("PATCH", ""), ("DELETE", "")]
        return {
            user: [
                server.http.request(method, f"/threads/{thread}{path}", json={}, **signed_in(user)).status_code
                for method, path in asked
            ]
            for user in ("stranger", "other", "member", "auditor", "carol")
        }

    statuses = same(script)

    assert (statuses["other"], statuses["member"]) == ([404] * 5, [200, 200, 200, 404, 404])


def test_a_search_and_a_count_are_filtered(same):
    def script(server):
        sdk, wanted = server.sdk, {"trial": "search"}
        for owner, members in (("dora", []), ("emil", ["dora"]), ("emil", [])):
            sdk.threads.create(metadata=wanted | {"members": members}, **signed_in(owner))
        users = signed_in("dora"), signed_in("auditor")
        return [
            (sdk.threads.search(metadata=wanted, **one), sdk.threads.count(metadata=wanted, **one)) for one in users
        ]

    assert [count for _, count in same(script)] == [2, 3]


def test_a_handlers_own_error_is_the_answer(same):
    def script(server):
        body = {"assistant_id": "notes", "input": {"topic": "too much"}}
        answer = server.http.post("/runs", json=body, **signed_in("ann"))
        return answer.status_code, answer.json()["detail"]

    assert same(script) == [402, "pay first"]


def test_only_stepwell_keeps_a_run_off_a_thread_that_its_user_may_not_read(on_both):
    def script(server):
        thread = server.sdk.threads.create(**signed_in("ann"))["thread_id"]
        body = {"assistant_id": "notes", "input": {}}
        return server.http.post(f"/threads/{thread}/runs/wait", json=body, **signed_in("bob")).status_code

    assert [one["answer"] for one in on_both(script)] == [404, 200]
