import uuid

import httpx
import pytest
from langgraph_sdk import get_sync_client
from langgraph_sdk.errors import (
    AuthenticationError,
    ConflictError,
    NotFoundError,
    PermissionDeniedError,
    UnprocessableEntityError,
)

from stepwell_scheduler.http_api.route_table import ROUTES
from tests.docs.pages import snippet
from tests.http.conftest import say, texts


def test_each_agent_is_an_assistant(sdk):
    page = sdk.assistants.search(limit=3, sort_by="name", sort_order="asc", response_format="object")

    assert ([one["name"] for one in page["assistants"]], page["next"]) == (["boss", "chat", "delta"], "3")
    assert sdk.assistants.search(graph_id="flow") == [sdk.assistants.get("flow")]
    assert sdk.assistants.count(name="LT") == 1
    assert "middle:inside" in [node["id"] for node in sdk.assistants.get_graph("flow", xray=True)["nodes"]]
    schemas = sdk.assistants.get_schemas("flow")
    assert [list(schemas[name]["properties"]) for name in ("input_schema", "state_schema", "context_schema")] == [
        ["log", "mode", "gate"],
        ["log", "mode", "gate"],
        ["tone"],
    ]
    assert list(sdk.assistants.get_subgraphs("flow")) == ["middle"]
    with pytest.raises(NotFoundError):
        sdk.assistants.get("nobody")


def test_a_thread_is_made_changed_copied_and_deleted(sdk, grpc):
    made = sdk.threads.create(thread_id="t", metadata={"title": "Tea", "big": 2**63 - 1})
    assert (made["status"], made["values"], sdk.threads.get_history("t")) == ("idle", None, [])
    assert sdk.threads.get_state("t")["values"] == {}
    with pytest.raises(ConflictError):
        sdk.threads.create(thread_id="t")
    assert sdk.threads.create(thread_id="t", metadata={"title": "No"}, if_exists="do_nothing") == made
    sdk.runs.wait("t", "chat", input=say("hello"))

    changed = sdk.threads.update("t", metadata={"title": "Coffee"})
    copy = sdk.threads.copy("t")
    sdk.threads.delete("t")

    metadata = {"title": "Coffee", "big": 2**63 - 1, "graph_id": "chat"}
    metadata["assistant_id"] = sdk.assistants.get("chat")["assistant_id"]
    assert changed["metadata"] == copy["metadata"] == metadata
    assert texts(sdk.runs.wait(copy["thread_id"], "chat", input=say("again")))[::2] == ["hello", "again"]
    assert [one.id for one in grpc.sessions()] == [copy["thread_id"]]
    with pytest.raises(NotFoundError):
        sdk.threads.update("t", metadata={"title": "Gone"})


def test_a_thread_with_no_state_is_copied(stepwell, sdk, sdk_for, tenant):
    made = sdk.threads.create(metadata={"user_id": "ann"})

    copy = sdk.threads.copy(made["thread_id"])

    assert copy["thread_id"] != made["thread_id"]
    assert (
        sdk_for(stepwell.key(tenant=tenant, user="ann")).threads.get(copy["thread_id"])["metadata"] == made["metadata"]
    )


def test_threads_are_searched(sdk):
    for name, owner in (("a", "ann"), ("b", "bøb"), ("c", "ann"), ("d", "cy")):
        sdk.threads.create(thread_id=name, metadata={"owner": owner, "tags": [name, "all"], "open": name > "a"})
    sdk.threads.update("d", metadata={"owner": "ann"})
    sdk.runs.wait("a", "flow", input={"mode": "ask"})

    def found(**query):
        return "".join(one["thread_id"] for one in sdk.threads.search(**query))

    assert [found(metadata={"owner": owner}) for owner in ("ann", "bøb", "cy")] == ["dca", "b", ""]
    assert found(metadata={"owner": "ann", "open": True}, offset=1) == found(metadata={"tags": ["c"]}) == "c"
    assert found(metadata={"graph_id": "flow"}) == found(status="interrupted") == "a"
    assert [found(limit=2), found(sort_order="asc"), found(sort_by="updated_at")] == ["dc", "abcd", "adcb"]
    assert found(ids=["a", "c", "nowhere"]) == "ca"
    assert sdk.threads.search(ids=["a"], select=["values"]) == [{"values": {"log": ["first"], "mode": "ask"}}]
    assert sdk.threads.get_state("a", select=["next", "values.log"]) == {"next": ["last"], "values": {"log": ["first"]}}
    assert sdk.threads.count(metadata={"owner": "ann"}) == 3
    assert found(values={"mode": "ask", "log": ["first"]}) == "a"
    assert [found(sort_by=name, sort_order="asc") for name in ("thread_id", "status")] == ["abcd", "bcda"]
    with pytest.raises(UnprocessableEntityError, match="more than 100 values"):
        sdk.threads.search(metadata={"tags": [["all"] * 100]})


def test_the_guide_copies_a_thread_across(sdk, sdk_for, stepwell, thread, tenant):
    sdk.runs.wait(thread, "chat", input=say("look up"))
    new = sdk_for(stepwell.key(tenant=f"{tenant}-new"))

    snippet("docs/start/migrating.md", "for thread in").execute(old=sdk, new=new)

    assert new.threads.get_state(thread)["next"] == []
    assert texts(new.runs.wait(thread, "chat", input=say("hi"))) == [
        *texts(sdk.threads.get_state(thread)["values"]),
        *("hi", "one two three"),
    ]


def test_the_store_is_the_one_that_graphs_use(sdk):
    sdk.store.put_item(["notes", "ann"], "pet", {"kind": "cat"})
    sdk.store.put_item(["notes", "bob"], "pet", {"kind": "dog"})

    values = sdk.runs.wait(None, "flow", input={"mode": "recall"}, config={"configurable": {"user_id": "ann"}})

    assert values["log"][-1] == sdk.store.get_item(["notes", "ann"], "pet")["value"] == {"kind": "cat"}
    (dog,) = sdk.store.search_items(["notes"], filter={"kind": "dog"})["items"]
    assert dog["namespace"] == ["notes", "bob"]
    sdk.store.delete_item(["notes", "bob"], "pet")
    assert sdk.store.get_item(["notes", "bob"], "pet") is None
    assert sdk.store.list_namespaces() == {"namespaces": [["notes", "ann"]]}
    with pytest.raises(UnprocessableEntityError, match="'query'"):
        sdk.store.search_items(["notes"], query="pets")
    with pytest.raises(UnprocessableEntityError, match="empty"):
        sdk.store.put_item(["notes", ""], "pet", {})


def test_an_end_user_reaches_only_its_own(stepwell, sdk, sdk_for, tenant):
    ann, star = (sdk_for(stepwell.key(tenant=tenant, user=user)) for user in ("ann", "*"))
    sdk.threads.create(metadata={"title": "Tea"})
    own = ann.threads.create(metadata={"title": "Tea"})["thread_id"]
    given = sdk.threads.create(metadata={"user_id": "ann"})["thread_id"]
    ann.store.put_item(["notes", "ann", "pets"], "cat", {})

    assert "__interrupt__" in ann.runs.wait(own, "chat", input=say("pay 1"))
    assert [one["thread_id"] for one in ann.threads.search(metadata={"title": "Tea"})] == [own]
    assert [one["thread_id"] for one in ann.threads.search()] == [given, own]
    assert ann.store.list_namespaces(["notes", "ann"]) == {"namespaces": [["notes", "ann", "pets"]]}
    for refused in (
        lambda: ann.runs.create(own, "chat", command={"resume": True}),
        lambda: ann.runs.create(None, "flow", input={}, config={"configurable": {"user_id": "bob"}}),
        lambda: ann.runs.create(None, "flow", input={}, webhook="https://hooks.example.com"),
        lambda: ann.store.get_item(["notes", "bob"], "pet"),
        lambda: ann.store.search_items(["notes"]),
        lambda: ann.store.list_namespaces(),
        lambda: star.store.list_namespaces(["notes", "*"]),
    ):
        with pytest.raises(PermissionDeniedError):
            refused()
    with pytest.raises(AuthenticationError):
        sdk_for("wrong").threads.search()


@pytest.mark.parametrize("stranger", ["nobody", "another tenant", "another user"])
def test_no_route_shows_or_changes_a_strangers_things(stepwell, sdk_for, tenant, stranger):
    ann = sdk_for(stepwell.key(tenant=tenant, user="ann"))
    thread = ann.threads.create(metadata={"title": "private"})["thread_id"]
    ann.runs.wait(thread, "flow", input={"mode": "ask", "log": ["private"]})
    ann.store.put_item(["notes", "ann"], "k", {"text": "private"})
    place = {"thread": thread, "run": ann.runs.list(thread)[0]["run_id"], "namespace": "middle"}
    place["assistant"] = ann.assistants.create("flow", name="private")["assistant_id"]
    place["checkpoint"] = ann.threads.get_state(thread)["checkpoint"]["checkpoint_id"]
    item = {"namespace": ["notes", "ann"], "key": "k"}
    resume = {"assistant_id": "flow", "command": {"resume": "forged"}}
    bodies = dict.fromkeys(("/runs", "/runs/stream", "/runs/wait"), resume) | {"/store/items": item}
    yearly = {"assistant_id": "flow", "schedule": "0 0 1 1 *"}
    place["cron"] = ann.crons.create_for_thread(thread, **yearly, metadata={"topic": "private"})["cron_id"]
    bodies["/runs/crons"] = yearly
    bodies["/commands"] = {"id": 1, "method": "input.respond", "params": {"interrupt_id": "1", "response": "forged"}}
    bodies["/stream/events"] = {"channels": ["values"]}
    keys = {
        "another tenant": {"tenant": f"not-{tenant}", "role": "admin"},
        "another user": {"tenant": tenant, "user": "b"},
    }
    headers = {"x-api-key": stepwell.key(**keys[stranger])} if stranger in keys else {}

    def snapshot():
        assistant = ann.assistants.get(place["assistant"])
        return (
            assistant,
            ann.crons.search(),
            ann.threads.get(thread),
            ann.runs.list(thread),
            ann.store.get_item(["notes", "ann"], "k"),
        )

    before = snapshot()
    with httpx.Client(base_url=stepwell.http, headers=headers, timeout=60) as client:
        for method, path in map(str.split, ROUTES):
            body = bodies.get(path.removeprefix("/threads/{thread}"), {}) if method != "GET" or "store" in path else {}
            body = body | {"value": {}} if method == "PUT" else body
            answer = client.request(method, path.format(**place), json=body)

            assert "private" not in answer.text
            if not headers or "{thread}" in path or "{run}" in path:
                assert answer.status_code == (404 if headers else 401), (method, path, answer.text)
    assert snapshot() == before


def test_a_listed_origin_may_call_and_read_where_to_rejoin(stepwell, key):
    headers = {"origin": "https://app.example.com", "authorization": f"Bearer {key}", "x-api-key": "lsv2_stray"}

    allowed = httpx.post(f"{stepwell.http}/runs/wait", json={"assistant_id": "sum", "input": [1]}, headers=headers)
    other = httpx.get(f"{stepwell.http}/ok", headers={"origin": "https://other.example.com"})

    assert (allowed.json(), allowed.headers["access-control-allow-origin"]) == (2, headers["origin"])
    assert "Location" in allowed.headers["access-control-expose-headers"]
    assert (other.status_code, httpx.get(f"{stepwell.http}/ok").json()) == (403, {"ok": True})


def test_the_thread_of_a_run_that_names_none_has_a_uuid_and_is_not_searched(stepwell, tenant):
    with get_sync_client(url=stepwell.http, api_key=stepwell.key(tenant=tenant)) as sdk:
        temporary, kept = (sdk.runs.create(None, "sum", input=[1], on_completion=one) for one in ("delete", "keep"))

        assert str(uuid.UUID(temporary["thread_id"])) == temporary["thread_id"]
        assert [one["thread_id"] for one in sdk.threads.search()] == [kept["thread_id"]]
