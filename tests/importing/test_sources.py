"""What the command reads, what it refuses, and what it never does to its source."""

import contextlib
import hashlib
import sqlite3
import sys
import uuid
from pathlib import Path

import pytest
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from stepwell._importing.databases import open_database
from tests.docs.pages import snippet
from tests.importing.conftest import on_both
from tests.importing.sources import saying
from tests.support.redis import free_port

UNPICKLED = []


class Pickled:
    def __reduce__(self):
        return note_unpickling, ()


def note_unpickling():
    UNPICKLED.append(True)


@pytest.fixture
def label():
    return uuid.uuid4().hex


@on_both
def test_a_store_alone_is_imported_and_the_later_write_wins(source, bring, cli, sdk, label):
    for number in range(105):
        source.store.put((label, "notes"), f"n{number}", {"number": number, "text": "Grüße"})
    source.store.put((label,), "lasting", {}, ttl=60)
    source.store.put((label,), "expired", {}, ttl=-60)
    source.execute("CREATE TABLE store_vectors (prefix text, key text)")

    first = cli("import", "--from", source.url)

    assert (first.status, first.out) == (0, "Items: 106 imported.\n")
    assert first.err.splitlines()[0] == "0 of 107 items"
    assert all(words in first.err for words in ("left out: 1.", "vectors", "stepwell store index"))
    assert sdk.store.get_item([label, "notes"], "n99")["value"] == {"number": 99, "text": "Grüße"}
    assert len(sdk.store.search_items([label], limit=200)["items"]) == 106

    sdk.store.put_item([label, "notes"], "n1", {"changed": "here"})
    source.store.put((label, "notes"), "n2", {"changed": "there"})
    # SQLite's store keeps whole seconds.
    source.execute("UPDATE store SET updated_at = '2200-01-01 00:00:00' WHERE key = 'n2'")
    named, summary = bring()

    assert named.startswith(f"moved on: item '{label}/notes/n1'")
    assert summary == "Items: 1 updated, 104 unchanged, 1 moved on."
    values = [sdk.store.get_item([label, "notes"], key)["value"] for key in ("n1", "n2")]
    assert values == [{"changed": "here"}, {"changed": "there"}]


@on_both
def test_what_cannot_be_imported_is_named_and_the_rest_goes_on(source, bring, client, label, monkeypatch):
    monkeypatch.setattr("stepwell._importing.threads._IDS_A_PAGE", 2)
    monkeypatch.setattr("stepwell._importing.values.MAX_THREAD_BYTES", 300_000)
    monkeypatch.setattr("stepwell_scheduler.engine.source_threads.MAX_STATE_BYTES", 50_000)
    source.saver.serde = JsonPlusSerializer(pickle_fallback=True)
    good, corrupt = (source.thread("delta").run({"log": [1]}) for _ in range(2))
    reasons = {
        corrupt.id: "its saver cannot read it",
        source.thread("delta").run({"log": [Pickled()]}).id: "nothing pickled",
        source.thread("delta").run({"log": ["x" * 60_000]}).id: "its state at checkpoint",
        source.thread("delta").run({"log": ["x" * 400_000]}).id: "its history is over the limit",
        source.thread("delta", id="long" * 70).run({"log": []}).id: "the limit is 256",
        source.thread("delta", graph_id="retired").run({"log": []}).id: "no agent 'retired'",
        source.thread("delta", graph_id="").run({"log": []}).id: "pass --agent",
        f"{label}/{'k' * 4100}": "limit",
    }
    table, column = ("writes", "value") if source.is_sqlite else ("checkpoint_writes", "blob")
    source.execute(f"UPDATE {table} SET {column} = {column} || {column} WHERE thread_id = '{corrupt.id}'")
    source.store.put((label,), "k" * 4100, {})
    UNPICKLED.clear()

    lines = bring(status=1)

    for name, reason in reasons.items():
        assert any(line.startswith("skipped") and repr(name) in line and reason in line for line in lines)
    assert lines[-1] == "Threads: 1 imported, 7 skipped."
    assert {one.id for one in client.sessions()} & {good.id, *reasons} == {good.id}
    assert UNPICKLED == []


def test_the_agent_can_be_named(source, bring, cli, client):
    thread = source.thread("chat", graph_id="retired").run(saying("one"))

    assert "this deployment serves: basket, chat" in cli("import", "--from", source.url, "--agent", "chta").error()
    bring("--agent", "chat")

    assert client.session(thread.id).get().agent == "chat"


def test_only_an_operator_imports(source, cli, stepwell, monkeypatch):
    source.thread("chat").run(saying("one"))
    monkeypatch.setenv("STEPWELL_API_KEY", stepwell.key(role="admin"))

    assert "operator" in cli("import", "--from", source.url).error()


@pytest.mark.parametrize("source", ["postgresql"], indirect=True)
def test_a_role_that_can_only_read_is_enough(source, cli, postgresql, label):
    source.thread("chat").run(saying("refund"))
    source.store.put((label,), "key", {}, ttl=60)
    postgresql.execute(f"CREATE ROLE reader_{label} LOGIN IN ROLE pg_read_all_data")
    url = source.url.replace("postgresql://stepwell@", f"postgresql+psycopg://reader_{label}@")

    assert cli("import", "--from", url).out == "Items: 1 imported.\nThreads: 1 imported.\n"


@on_both
def test_the_connection_could_not_write_even_where_its_user_may(source):
    source.store.put(("notes",), "key", {})

    with contextlib.closing(open_database(source.url)) as database, pytest.raises(database.error, match=r"read-?only"):
        database.rows("DELETE FROM store RETURNING key")


@pytest.mark.parametrize("journal", ["wal", "delete"])
def test_a_file_is_left_as_it_was_even_if_its_saver_would_upgrade_it(source, cli, tmp_path, label, journal):
    source.thread("chat").run(saying("refund"))
    source.store.put((label,), "key", {})
    source.execute(f"VACUUM INTO '{(file := tmp_path / 'copy.db')}'")
    with contextlib.closing(sqlite3.connect(file)) as connection:
        connection.executescript(f"PRAGMA journal_mode = {journal}; ALTER TABLE writes DROP COLUMN task_path")
    before = hashlib.sha256(file.read_bytes()).digest()

    assert cli("import", "--from", f"sqlite:///{file}").out == "Items: 1 imported.\nThreads: 1 imported.\n"

    assert hashlib.sha256(file.read_bytes()).digest() == before


@pytest.mark.parametrize(
    ("given", "complaint"),
    [
        ("postgresql://ann:hunter2@127.0.0.1:{closed}/db", "cannot connect"),
        ("postgresql://ann@127.0.0.1:{closed}/db?password=hunter2", "cannot connect"),
        ("postgresql://ann:hunter2%zz@127.0.0.1:{closed}/db", "malformed"),
        ("postgresql://ann:a@hunter2@127.0.0.1:{closed}/db", "malformed"),
        ("postgresql://ann:hunter2/a@127.0.0.1:{closed}/db", "malformed"),
        ("mysql://ann:hunter2@127.0.0.1:{closed}/db", "neither PostgreSQL nor SQLite"),
        ("host=127.0.0.1 port={closed} password=hunter2", "not a file"),
    ],
)
def test_an_error_never_shows_a_password(cli, given, complaint):
    error = cli("import", "--from", given.format(closed=free_port())).error()

    assert complaint in error
    assert "hunter2" not in error


def test_a_file_that_is_no_source_is_refused(cli, tmp_path):
    (tmp_path / "empty.db").touch()

    assert "has neither" in cli("import", "--from", tmp_path / "empty.db").error()
    assert "not a database" in cli("import", "--from", Path(__file__)).error()
    assert "not a file" in cli("import", "--from", tmp_path / "missing.db").error()
    assert not (tmp_path / "missing.db").exists()


@on_both
def test_a_missing_saver_is_named(source, cli, monkeypatch):
    source.saver.setup()
    kind = "sqlite" if source.is_sqlite else "postgres"
    monkeypatch.setitem(sys.modules, f"langgraph.checkpoint.{kind}", None)

    assert f"pip install langgraph-checkpoint-{kind}" in cli("import", "--from", source.url).error()


@pytest.mark.parametrize("source", ["postgresql"], indirect=True)
def test_the_commands_of_the_migration_page(source, cli, client):
    thread = source.thread("chat").run(saying("refund"))
    script = snippet("docs/start/migrating.md", "stepwell import").local({"postgresql://reader@db/agents": source.url})

    imported, listed = (cli(*line.partition("#")[0].split()[1:]) for line in script.splitlines())

    assert imported.out == "Threads: 1 imported.\n"
    assert client.session(thread.id).get().active_run_id in listed.out
