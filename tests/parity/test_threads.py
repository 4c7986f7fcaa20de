"""Creating a thread with a history, extracting from a search, pruning and measuring."""

import uuid

import pytest

ASKED = {"values": {"messages": [{"type": "human", "content": "say one", "id": "asked"}]}, "as_node": "__start__"}
GIVEN = {"values": {"do": "", "given": 1}, "as_node": "__start__"}
SEEN = {"values": {"saw": {"stops": ["Oslo", "Rome"]}}, "as_node": "step"}
STEERED = {"values": None, "command": {"update": {"given": 2}, "goto": "step"}, "as_node": "step"}


def create(server, graph, *updates, **options):
    return server.sdk.threads.create(graph_id=graph, supersteps=[{"updates": [one]} for one in updates], **options)


@pytest.mark.parametrize("updates", [[GIVEN], [GIVEN, SEEN], [GIVEN, STEERED]], ids=["input", "node", "command"])
def test_supersteps_make_the_same_history(same, updates):
    def script(server):
        history = server.sdk.threads.get_history(create(server, "config", *updates)["thread_id"])
        return [(one["values"], one["next"], one["metadata"]["source"], one["metadata"]["step"]) for one in history]

    assert len(same(script)) == len(updates)


def test_a_model_is_sent_what_the_supersteps_said(same, requests):
    def script(server):
        thread = create(server, "openai", ASKED)["thread_id"]
        return server.sdk.runs.wait(thread, "openai", input={"messages": [{"type": "human", "content": "say two"}]})

    assert [one["content"] for one in same(script)["messages"]] == ["say one", "say two", "two"]
    assert "say one" in str(requests)


def test_a_search_extracts_the_same(same):
    paths = {"stop": "values.saw.stops[-1]", "graph": "metadata.graph_id", "past": "values.saw.stops[2]"}

    def script(server):
        ids = [create(server, "config", GIVEN, SEEN)["thread_id"]]
        refusal = server.http.post("/threads/search", json={"extract": {"it": "status"}}).status_code
        return server.sdk.threads.search(ids=ids, select=["thread_id"], extract=paths), refusal

    (found,), refusal = same(script)

    assert (found["extracted"], refusal) == ({"stop": "Rome", "graph": "config", "past": None}, 422)


def test_pruning_counts_the_threads_that_it_deleted(same):
    def script(server):
        ids = [server.thread(ttl=60), str(uuid.uuid4())]
        counts = [server.sdk.threads.prune(some)["pruned_count"] for some in (ids, [])]
        return counts, server.http.get(f"/threads/{ids[0]}").status_code

    assert same(script) == [[1, 0], 404]


def test_storage_has_the_same_parts(same):
    def script(server):
        found = server.http.get(f"/threads/{create(server, 'config', GIVEN, SEEN)['thread_id']}/storage").json()
        parts = {name: sorted(part) if isinstance(part, dict) else None for name, part in found.items()}
        return parts, found["checkpoints"]["count"], found["channel_values"]["by_channel"]["saw"]["versions"]

    assert same(script)[1:] == [2, 1]
