"""Assistants, their versions, and the runs that name them."""

import uuid

import pytest

from tests.parity.test_surroundings import LARGE, SMALL, saw


def test_a_system_assistant_has_the_same_id(on_both):
    ours, theirs = on_both(lambda server: server.sdk.assistants.search(graph_id="calls")[0]["assistant_id"])

    assert ours == theirs


def test_an_assistant_is_made_changed_put_back_and_deleted(same):
    def script(server):
        sdk = server.sdk.assistants
        made = sdk.create("config", config=SMALL | {"tags": ["a"]}, metadata={"team": "a"}, description="First")
        id = made["assistant_id"]
        return [
            made,
            sdk.create("config", assistant_id=id, name="Ignored", if_exists="do_nothing"),
            sdk.update(id, name="Second", metadata={"n": 2}),
            sdk.set_latest(id, 1),
            sdk.update(id, graph_id="typed", config=LARGE),
            sdk.update(id, context={"model": "medium"}),
            sdk.get(id),
            sdk.get_versions(id),
            sdk.get_versions(id, limit=2, offset=1),
            sdk.get_versions(id, metadata={"n": 2}),
            sdk.get_schemas(id),
            server.http.delete(f"/assistants/{id}").status_code,
            server.http.get(f"/assistants/{id}").status_code,
        ]

    assert [one["version"] for one in same(script)[7]] == [4, 3, 2, 1]


def test_a_search_is_filtered_sorted_selected_and_paged(same):
    def script(server):
        sdk, ours = server.sdk.assistants, {"made for": "a search"}
        for name, graph in [("beta", "config"), ("Alpha", "typed"), ("gamma", "dataclass")]:
            sdk.create(graph, name=name, metadata=ours | {"tags": [name, "all"]})

        def page(**body):
            answer = server.http.post("/assistants/search", json={"metadata": ours, "select": ["name"]} | body)
            return [answer.json(), *(answer.headers.get(f"x-pagination-{name}") for name in ("total", "next"))]

        orders = [{"sort_by": by, "sort_order": "asc"} for by in ("name", "graph_id", "created_at", "updated_at")]
        return [
            [page(), page(sort_by="name"), *(page(**order) for order in orders)],
            [page(limit=1), page(limit=2, offset=1), page(offset=5), page(name="ALP"), page(graph_id="config")],
            [sdk.count(metadata=ours), sdk.count(name="mm"), sdk.count(metadata={"tags": ["beta", "all"]})],
        ]

    assert same(script)[-1] == [3, 1, 1]


def test_a_bad_request_has_the_same_status(same):
    def script(server):
        id, missing = server.sdk.assistants.create("config")["assistant_id"], uuid.uuid4()
        requests = [
            ("POST", "", {"graph_id": "config", "assistant_id": id}),
            ("POST", "", {"graph_id": "nobody"}),
            ("POST", "", {}),
            ("POST", "", {"graph_id": "config", "assistant_id": "name"}),
            ("POST", "", {"graph_id": "config", "config": {"tags": "a"}}),
            ("POST", "/search", {"graph_id": "nobody"}),
            ("POST", "/search", {"select": ["colour"]}),
            ("PATCH", f"/{id}", {"graph_id": "nobody"}),
            ("PATCH", f"/{missing}", {"name": "x"}),
            ("DELETE", f"/{missing}", None),
            ("POST", f"/{id}/latest", {"version": 9}),
            ("POST", f"/{missing}/versions", {}),
        ]
        return [
            server.http.request(method, "/assistants" + path, json=body).status_code for method, path, body in requests
        ]

    assert same(script) == [409, 404, 422, 422, 422, 404, 422, 404, 404, 404, 404, 404]


@pytest.mark.parametrize("graph", ["config", "dataclass", "pydantic"])
@pytest.mark.parametrize(
    "options",
    [{}, {"config": SMALL | {"recursion_limit": 9}, "metadata": {"n": 2}}, {"context": {"model": "small"}}],
    ids=["neither", "config", "context"],
)
def test_an_assistants_settings_go_under_the_runs(same, graph, options):
    def script(server):
        config = {"configurable": {"model": "medium", "results": 3, "extra": 1}, "tags": ["a"], "recursion_limit": 7}
        assistant = server.sdk.assistants.create(graph, config=config, metadata={"team": "a", "n": 1})
        return saw(server, assistant["assistant_id"], **options)

    seen = same(script)

    assert (seen["configurable"]["model"], seen["metadata"]["team"]) == ("small" if options else "medium", "a")


def test_a_run_and_its_thread_name_the_assistant_and_go_with_it(same):
    def script(server):
        sdk, thread = server.sdk, server.thread()
        id = sdk.assistants.create("config", metadata={"team": "a"})["assistant_id"]
        run = sdk.runs.create(thread, id, input={"do": ""}, metadata={"turn": 1})
        sdk.runs.join(thread, run["run_id"])
        found = sdk.threads.search(metadata={"assistant_id": id}, select=["thread_id", "metadata"])
        sdk.assistants.delete(id, delete_threads=True)
        metadata = {key: run["metadata"][key] for key in ("team", "turn")}
        return [id, run["assistant_id"], metadata, found, server.http.get(f"/threads/{thread}").status_code]

    id, named, *_, status = same(script)

    assert (named, status) == (id, 404)
