"""One database under no index, then under one model, and then under another."""

import sys

import pytest
from langgraph_sdk import get_sync_client
from langgraph_sdk.errors import UnprocessableEntityError

from stepwell._cli import execute
from stepwell._config import load_settings
from stepwell.errors import ConfigError, InvalidArgument
from stepwell_scheduler.engine.store_index import load_embedding_model
from tests.store.conftest import CONFIG, INDEX, deploy, reflects_vectors
from tests.support.leftovers import rows_left
from tests.support.waiting import until

SEARCH = ("search", ["n"], {"query": "peanut", "limit": 1})


def best(client, agent="async"):
    return client.submit(agent, {"calls": [SEARCH]}).wait().output["results"][0][0]


@reflects_vectors
@pytest.mark.parametrize("database_url", ["sqlite", pytest.param("postgresql", marks=pytest.mark.slow)], indirect=True)
def test_items_are_indexed_by_a_command_and_models_are_never_mixed(database_url, monkeypatch, capsys):
    monkeypatch.setattr("stepwell_scheduler.app.store_indexing._PAGE_SIZE", 2)

    def index(stepwell):
        monkeypatch.setenv("STEPWELL_ADDRESS", stepwell.address)
        return execute(["store", "index"]), *capsys.readouterr()

    with deploy(ttl={"sweep_interval_minutes": 0.001}, database_url=database_url) as stepwell:
        client = stepwell.client
        client.put_item(["n"], "a", {"text": "chess"})
        client.put_item(["n"], "b", {"text": "private"}, index=False)
        client.put_item(["n"], "c", {"text": "outage"})
        client.put_item(["n"], "d", {"text": "rain"})
        client.put_item(["n"], "e", {"title": "peanut"}, index=["title"])
        client.put_item(["n"], "swept", {}, lifetime=0.001)
        until(lambda: rows_left(database_url)["stepwell_state_store_items"] == 5)

        # With no index, a client is refused, and a graph goes on, but not in silence.
        with get_sync_client(url=stepwell.http) as sdk, pytest.raises(UnprocessableEntityError, match="query"):
            sdk.store.search_items(["n"], query="peanut")
        with pytest.raises(InvalidArgument, match=r"store\.index is not set"):
            list(client.index_items())
        run = client.submit("async", {"calls": [SEARCH, SEARCH]})
        (notice,) = [event.data for event in run.events() if event.kind == "NOTICE"]
        assert run.wait().output["results"] == [[["a", None]]] * 2
        assert "store.index is not set" in notice["message"]
        assert [one.message for one in run.trace().decisions] == [notice["message"]]

    with deploy(INDEX, database_url=database_url) as stepwell:
        assert best(stepwell.client) == ["a", None]
        until(lambda: "run `stepwell store index`" in stepwell.log())
        first = next(stepwell.client.index_items())
        assert (first.total, first.indexed) == (5, 2)

        status, out, err = index(stepwell)

        assert (status, out) == (1, "Indexed 2 items. Could not index 1.\n")
        assert "error: n 'c': the embedding model embed failed" in err
        assert "1 of 3 items so far." in err
        embedded = sys.modules["librarian"].EMBEDDED
        assert (embedded.count("chess"), embedded.count("private")) == (1, 0)
        assert best(stepwell.client) == ["e", 1]
        stepwell.client.delete_item(["n"], "c")

    # Under this model, "peanut" is where "chess" was.
    with deploy(INDEX | {"embed": "librarian.py:embed_backwards"}, database_url=database_url) as stepwell:
        assert best(stepwell.client) == ["a", None]
        assert index(stepwell)[:2] == (0, "Indexed 4 items.\n")
        assert index(stepwell)[:2] == (0, "Indexed 0 items.\n")
        assert [best(stepwell.client, agent) for agent in ("sync", "async", "careless")] == [["e", 1]] * 3
    assert rows_left(database_url)["stepwell_state_store_vectors"] == 3


def test_an_item_that_gets_a_bad_vector_holds_no_other_back(database_url):
    with deploy(database_url=database_url) as stepwell:
        for text in ("broken", "cat"):
            stepwell.client.put_item(["n"], text, {"text": text})

    with deploy(INDEX, database_url=database_url) as stepwell:
        (progress,) = stepwell.client.index_items()

    assert (progress.indexed, [one.key for one in progress.failures]) == (1, ["broken"])


@pytest.mark.parametrize(
    ("embed", "problem"),
    [("nobody:model", "cannot make the model"), ("librarian.py:WORDS", "gives a list"), ("librarian.py:x", "has no")],
)
def test_an_embed_that_is_no_model_is_named(embed, problem, monkeypatch):
    monkeypatch.setenv("STEPWELL_STORE__INDEX", f'{{"embed": "{embed}", "dims": 8}}')

    with pytest.raises(ConfigError, match=rf"store\.index\.embed: .*{problem}"):
        load_embedding_model(load_settings(CONFIG))
