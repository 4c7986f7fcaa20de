"""Semantic search and expiry, as graphs and clients see them."""

import json
import math
import shlex
import sys

import httpx
import pytest
from langgraph.store.sqlite import SqliteStore
from langgraph_sdk import get_sync_client

from stepwell import AsyncClient, Client
from stepwell._cli import execute
from stepwell.errors import BudgetExceeded, EmbeddingFailed, InputTooLarge, InvalidArgument, PermissionDenied
from stepwell.testing import replay
from stepwell_scheduler.app.authorization import Authorizer
from stepwell_scheduler.app.permits import Permit
from tests.docs.pages import snippet
from tests.store.conftest import CONFIG, INDEX, deploy
from tests.support.leftovers import rows_left
from tests.support.waiting import until

NOTES = {
    "allergy": {"text": "peanut allergy", "kind": "health", "year": 2020},
    "snack": {"text": "peanut tea tea", "kind": "food", "year": 2024},
    "pets": {"text": "cat dog", "title": "piano", "kind": "home", "year": 2025},
}


@pytest.fixture(scope="module")
def stepwell():
    with deploy(INDEX, {"default_ttl": 600}, auth=True) as deployment:
        yield deployment


@pytest.fixture
def key(stepwell, label):
    """An admin's, of a tenant of the test's own."""
    return stepwell.key(tenant=label, role="admin")


@pytest.fixture
def client(stepwell, key):
    with Client(stepwell.address, key) as client:
        yield client


@pytest.fixture
def sdk(stepwell, key):
    with get_sync_client(url=stepwell.http, api_key=key) as sdk:
        yield sdk


@pytest.fixture
def notes(client):
    for key, value in NOTES.items():
        client.put_item(["notes", "ann"], key, value)


def keys(items):
    return [item.key for item in items]


def run(client, *calls, agent="async", **options):
    return client.submit(agent, {"calls": calls}, **options).wait()


@pytest.mark.parametrize("agent", ["sync", "async", "careless"])
def test_a_graph_ranks_by_the_fields_that_each_put_chose(client, agent):
    done = run(
        client,
        *(("put", ["n"], {"key": key, "value": value}) for key, value in NOTES.items()),
        ("put", ["n"], {"key": "hidden", "value": {"text": "peanut rain"}, "index": False}),
        ("put", ["n"], {"key": "own", "value": {"text": "peanut", "tags": ["dog", "chess"]}, "index": ["tags[*]"]}),
        ("search", ["n"], {"query": "peanut", "limit": 2}),
        ("search", ["n"], {"query": "chess", "limit": 1}),
        ("search", ["n"], {"query": "peanut", "offset": 4}),
        agent=agent,
    )

    assert done.output["results"][-3:] == [
        [["allergy", pytest.approx(0.5**0.5)], ["snack", pytest.approx(0.2**0.5)]],
        [["own", pytest.approx(1)]],
        [["hidden", None]],
    ]
    assert "peanut rain" not in sys.modules["librarian"].EMBEDDED


def test_a_filter_reaches_far_down_the_ranking(client, notes):
    many = [("put", ["notes", "bob"], {"key": str(n), "value": {"text": "peanut", "year": n}}) for n in range(20)]
    run(client, *many)

    def found(filter, **options):
        return keys(client.search_items(["notes"], query="peanut", filter=filter, **options))

    assert found({"year": {"$gte": 2024}}, limit=1) == ["snack"]
    assert found({"year": {"$gte": 2000}}, limit=2, offset=1) == ["snack", "pets"]
    assert found({"kind": "home"}) == found({"kind": {"$eq": "home"}}) == ["pets"]
    assert found({"title": "home"}) == []


def test_large_values_are_ranked_too(client):
    for key, text in (("a", "cat dog"), ("b", "cat"), ("c", "dog")):
        client.put_item(["n"], key, {"text": text, "padding": "x" * (1_100_000 if key != "a" else 1)})

    assert keys(client.search_items(["n"], query="cat")) == ["b", "a", "c"]


async def test_every_way_in_gives_the_same_ranking(stepwell, key, sdk, notes, monkeypatch, capsys):
    monkeypatch.setenv("STEPWELL_ADDRESS", stepwell.address)
    monkeypatch.setenv("STEPWELL_API_KEY", key)
    async with AsyncClient() as client:
        by_grpc = await client.search_items(["notes"], query="tea peanut")
    by_http = sdk.store.search_items(["notes"], query="tea peanut")["items"]
    assert execute(["store", "search", "notes.ann", "--query", "tea peanut", "--json"]) == 0

    for items in (by_http, json.loads(capsys.readouterr().out)):
        assert [(one["key"], one["score"], one["value"]) for one in items] == [
            (one.key, one.score, NOTES[one.key]) for one in by_grpc
        ]
    assert keys(by_grpc) == ["snack", "allergy", "pets"]


def test_the_commands_put_read_list_and_delete(stepwell, key, monkeypatch, capsys, clock):
    monkeypatch.setenv("STEPWELL_ADDRESS", stepwell.address)
    monkeypatch.setenv("STEPWELL_API_KEY", key)

    def store(*words):
        return execute(["store", *words]), capsys.readouterr().out

    assert store("put", "a.b", "k", '{"title": "cat"}', "--index", "title", "--lifetime", "forever") == (0, "")
    store("put", "a.c", "brief", '{"text": "cat"}', "--no-index", "--lifetime", "1h")
    assert [line.split()[:3] for line in store("search", "--query", "cat")[1].splitlines()[1:]] == [
        ["1.000", "a.b", "k"],
        ["-", "a.c", "brief"],
    ]
    clock(1000)
    assert json.loads(store("get", "a.b", "k")[1]) == {"title": "cat"}
    assert store("namespaces") == (0, "NAMESPACE\na.b\n")
    assert store("delete", "a.b", "k") == (0, "")
    assert store("get", "a.b", "k") == (1, "")


def test_a_read_refreshes_only_what_it_serves_and_only_if_asked(client, sdk, clock):
    for key in ("got", "found", "passed over", "peeked", "by a graph"):
        sdk.store.put_item(["n"], key, {"text": "cat", "key": key}, ttl=10)
    client.put_item(["n"], "default", {})
    client.put_item(["n"], "lasting", {}, lifetime=math.inf)
    run(client, ("put", ["n"], {"key": "graph's default", "value": {}}))
    run(client, ("put", ["n"], {"key": "graph's lasting", "value": {}, "ttl": None}))
    clock(6)
    sdk.store.get_item(["n"], "got")
    sdk.store.search_items(["n"], query="cat", filter={"key": {"$gte": "f", "$lt": "g"}})
    sdk.store.get_item(["n"], "peeked", refresh_ttl=False)
    run(client, ("get", ["n"], {"key": "by a graph"}), ("search", ["n"], {"refresh_ttl": False}))

    def left_after(minutes):
        clock(minutes)
        return set(keys(client.search_items(["n"], refresh_ttl=False))) - {"lasting", "graph's lasting"}

    assert left_after(6) == {"got", "found", "by a graph", "default", "graph's default"}
    assert left_after(580) == {"default", "graph's default"}
    assert left_after(10) == set()
    assert len(client.search_items(["n"])) == 2


@pytest.mark.parametrize(
    ("body", "named"),
    [
        ({"value": {"text": "short"}}, "store.index.dims is 8, but embed gave an embedding of 3"),
        ({"value": {"text": "broken"}}, "store.index.embed"),
        ({"index": True}, "index"),
        ({"index": [""]}, "index"),
        ({"index": ["text"] * 101}, "index"),
        ({"ttl": 0}, "ttl"),
        ({"ttl": 1e30}, "ttl"),
        ({"ttl": True}, "ttl"),
        ({"namespace": ["a.b"]}, "namespace"),
        ({"namespace": []}, "namespace"),
        ({"key": None}, "key"),
    ],
)
def test_a_bad_put_is_refused_by_name_and_stores_nothing(stepwell, key, client, body, named):
    body = {"namespace": ["n"], "key": "k", "value": {"text": "cat"}} | body

    answer = httpx.put(f"{stepwell.http}/store/items", json=body, headers={"x-api-key": key})

    assert answer.status_code == 422
    assert named in answer.json()["detail"]
    assert client.search_items() == []


def test_other_bad_requests_are_named_too(client):
    for named, call in {
        "dims": lambda: client.search_items(query="short"),
        "filter": lambda: client.search_items(query="cat", filter={"n": {"$near": 1}}),
        "filter has no operator '.or'": lambda: client.search_items(filter={"$or": [{"n": 1}]}),
        "limit": lambda: client.search_items(limit=1001),
        "query": lambda: client.search_items(query="x" * 70_000),
        "prefix": lambda: client.search_items("notes"),
        "lifetime": lambda: client.put_item(["n"], "k", {}, lifetime=0),
        "index: the item has 300": lambda: client.put_item(["n"], "k", {"n": list(range(300))}, index=["n[*]"]),
        "index: 200 parts": lambda: client.put_item(["n"], "k", {"n": ["x" * 99_000]}, index=["{n,n}"] * 100),
    }.items():
        with pytest.raises(InvalidArgument, match=named):
            call()


def test_a_models_failure_keeps_the_old_item_and_its_message_from_the_client(client):
    client.put_item(["n"], "k", {"text": "cat"})

    with pytest.raises(EmbeddingFailed, match="ConnectionRefusedError") as failure:
        client.put_item(["n"], "k", {"text": "outage"})

    assert "sk-secret" not in str(failure.value)
    assert [(item.value, item.score) for item in client.search_items(query="cat")] == [({"text": "cat"}, 1)]


def test_a_runs_embedding_is_a_traced_call_that_its_budget_can_stop(client):
    search = ("search", ["n"], {"query": "peanut " * 40})
    done = run(client, search, user="ann")

    (step,) = client.run(done.id).trace().steps
    assert (step.kind, step.name, step.node, step.usage.estimated) == ("MODEL", "embed", "use", True)
    assert 70 <= done.usage.input_tokens == done.usage.total_tokens < 80
    assert (done.usage.usd, done.usage.steps) == (pytest.approx(done.usage.input_tokens / 1000), 0)

    client.set_budget("user", "bob", tokens=100)
    stopped = run(client, search, search, user="bob")
    assert (stopped.reason, stopped.usage.input_tokens) == ("BUDGET", done.usage.input_tokens)


def test_a_runs_embedding_is_tried_again_but_never_by_a_chat_model(client):
    failed = run(client, ("put", ["n"], {"key": "k", "value": {"text": "outage"}}))

    assert failed.error.type == "ConnectionRefusedError"
    assert [(step.name, step.try_number) for step in client.run(failed.id).trace().steps] == [
        ("embed", 1),
        ("embed", 2),
    ]
    assert client.search_items() == []


def test_a_clients_embedding_counts_for_its_user_and_stops_at_the_limit(stepwell, client, label):
    client.set_budget("user", "ann", tokens=100)
    with Client(stepwell.address, stepwell.key(tenant=label, user="ann")) as ann:
        ann.put_item(["notes", "ann"], "first", {"text": "cat " * 60})
        with pytest.raises(EmbeddingFailed):
            ann.search_items(["notes", "ann"], query="outage")
        with pytest.raises(BudgetExceeded, match="user 'ann' has spent 60 of 100 tokens"):
            ann.put_item(["notes", "ann"], "second", {"text": "dog " * 60})

    (row,) = until(lambda: list(client.usage(by=["user", "model"])))
    assert (row.user, row.model, row.input_tokens, row.usd) == ("ann", "embed", 60, pytest.approx(0.06))
    assert keys(client.search_items()) == ["first"]


def test_tenants_and_end_users_stay_apart(stepwell, label, notes):
    with Client(stepwell.address, stepwell.key(tenant=f"{label}-other", role="admin")) as other:
        assert other.search_items(query="peanut") == other.item_namespaces() == []
        assert other.get_item(["notes", "ann"], "allergy") is None
        with pytest.raises(PermissionDenied, match="operator"):
            list(other.index_items(tenant=label))
    with Client(stepwell.address, stepwell.key(tenant=label, user="bob")) as bob:
        assert bob.search_items(["notes", "bob"], query="peanut") == []
        for call in (
            lambda: bob.search_items(["notes"], query="peanut"),
            lambda: bob.get_item(["notes", "ann"], "allergy"),
            lambda: bob.put_item(["notes", "ann"], "allergy", {}),
            lambda: bob.delete_item(["notes", "ann"], "allergy"),
            lambda: bob.item_namespaces(["notes", "*"]),
            lambda: list(bob.index_items()),
        ):
            with pytest.raises(PermissionDenied):
                call()


def test_the_labels_that_a_handler_adds_are_plain_text(stepwell, client, label, monkeypatch):
    actions = []

    async def under_the_users_name(self, caller, resource, action, value):
        if caller.end_user:
            actions.append((resource, action))
            value["namespace"] = (caller.end_user, *(value["namespace"] or ()))
        return Permit(filter={"draft": False} if caller.end_user else {})

    monkeypatch.setattr(Authorizer, "authorize", under_the_users_name)
    client.put_item(["ann", "b", "n"], "k", {"text": "cat", "draft": False})
    for user in ("*", "ann.b"):
        with Client(stepwell.address, stepwell.key(tenant=label, user=user)) as theirs:
            assert (theirs.item_namespaces(), theirs.get_item(["n"], "k")) == ([], None)
            theirs.delete_item(["n"], "k")
            for key, draft in (("own", False), ("filtered", True)):
                theirs.put_item(["n"], key, {"text": "cat", "draft": draft})

            assert theirs.item_namespaces() == [[user, "n"]]
            assert [(one.namespace, one.key) for one in theirs.search_items(query="cat")] == [([user, "n"], "own")]
    assert client.get_item(["ann", "b", "n"], "k")
    assert set(actions) == {("store", one) for one in ("put", "get", "search", "delete", "list_namespaces")}


def test_erasing_a_user_takes_its_vectors_and_its_expired_items(stepwell, client, clock):
    # This sweeps all that other tests have left to expire.
    clock(100_000)
    stepwell.client.erase_user("nobody")
    before = rows_left(stepwell.database_url)
    client.put_item(["notes", "cy"], "live", {"text": "cat"}, index=["text", "$"])
    client.put_item(["notes", "cy"], "expired", {"text": "dog"}, lifetime=1)
    clock(0.1)

    assert client.erase_user("cy").store_items == 1

    after = rows_left(stepwell.database_url)
    for table in ("stepwell_state_store_items", "stepwell_state_store_vectors"):
        assert after.get(table) == before.get(table)


def test_the_guides_examples_run(stepwell, key, client, monkeypatch, capsys):
    monkeypatch.setenv("STEPWELL_ADDRESS", stepwell.address)
    monkeypatch.setenv("STEPWELL_API_KEY", key)

    snippet("docs/guides/store.md", "put_item").execute(client=client)
    commands = snippet("docs/guides/store.md", "stepwell store index").local().splitlines()

    assert [execute(shlex.split(line)[1:]) for line in commands] == [0, 0]
    recalled, indexed, _, best, _ = capsys.readouterr().out.splitlines()
    assert (recalled[:10], indexed, best.split()[2]) == ("diet 0.707", "Indexed 0 items.", "diet")


def test_a_run_that_embeds_and_sets_a_ttl_is_replayed_with_no_model(client, notes):
    done = run(client, ("put", ["n"], {"key": "k", "value": {}, "ttl": 5}), ("search", ["notes"], {"query": "tea"}))
    sys.modules["librarian"].EMBEDDED.clear()

    replayed = replay(client.run(done.id).recording(), CONFIG)

    assert (replayed.divergence, replayed.error, replayed.output) == (None, None, done.output)
    assert sys.modules["librarian"].EMBEDDED == []


def test_an_import_keeps_expiry_and_leaves_no_vector_of_an_old_value(stepwell, label, tmp_path, monkeypatch, clock):
    monkeypatch.setenv("STEPWELL_ADDRESS", stepwell.address)
    monkeypatch.setenv("STEPWELL_API_KEY", stepwell.api_key)
    client, file = stepwell.client, str(tmp_path / "source.sqlite")
    client.put_item([label], "changed", {"text": "dog"})
    with SqliteStore.from_conn_string(file) as source:
        source.setup()
        for key, ttl in (("changed", None), ("brief", 10), ("private", None)):
            source.put((label,), key, {"text": "cat"}, ttl=ttl)
        source.conn.executescript(
            """UPDATE store SET updated_at = '2200-01-01 00:00:00';
            CREATE TABLE store_vectors AS SELECT prefix, key FROM store WHERE key != 'private'"""
        )

    def scores(query):
        return {one.key: one.score for one in client.search_items([label], query=query, refresh_ttl=False)}

    assert execute(["import", "--from", file]) == 0
    assert scores("dog") == {"brief": None, "changed": None, "private": None}
    assert execute(["store", "index"]) == 0
    assert scores("cat") == {"brief": 1, "changed": 1, "private": None}
    clock(11)
    assert list(scores("cat")) == ["changed", "private"]


@pytest.mark.parametrize("query", [None, "cat"])
def test_a_search_whose_items_are_too_large_together_is_refused(client, label, monkeypatch, query):
    for key in "abc":
        client.put_item([label], key, {"text": "cat", "picture": "x" * 2**21})
    monkeypatch.setattr("stepwell_scheduler.engine.store._MAX_FOUND_BYTES", 3 * 2**20)

    assert len(client.search_items([label], query=query, limit=1)) == 1
    with pytest.raises(InputTooLarge, match="lower the limit"):
        client.search_items([label], query=query)
