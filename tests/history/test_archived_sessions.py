"""What clients can do with a session that has moved to SQL, together with its journal."""

import pytest
from langgraph_sdk import get_sync_client

from stepwell import Client
from stepwell.errors import PermissionDenied, WritesNotAcknowledged
from tests.history.shop import chat, copy_of, paid, say, wait_until_moved
from tests.support.waiting import until


def test_a_retry_repeats_no_write_that_is_in_an_archived_journal(shop):
    run = say(shop.client, "Fail.", "retried", order="retried")
    assert run.wait(60).state == "FAILED"
    calls = run.calls()
    wait_until_moved(shop, "retried", "state", "toolgateway")
    assert run.calls() == calls != []

    (shop.folder / "mended").touch()
    run.retry()

    assert run.wait(60).state == "SUCCEEDED"
    assert paid(shop).count("retried") == 1


def test_reads_an_export_a_fork_and_a_replay_move_nothing(shop):
    run = shop.client.run(chat(shop.client, "One.", "read", order="read").id)
    session = shop.client.session("read")
    first = list(session.history())[-1].id

    def read():
        budgets = shop.client.budget("session", "read"), shop.client.budget("run", run.id)
        return run.get(), list(run.events()), run.trace(), run.recording(), session.export(), budgets

    before = read()
    wait_until_moved(shop, "read", "state", "toolgateway")
    copies = [copy_of(shop, "read", service) for service in ("state", "toolgateway")]

    assert read() == before
    with pytest.raises(WritesNotAcknowledged, match="pay"):
        session.fork(first)
    assert session.fork().state().values == session.state().values
    assert [copy_of(shop, "read", service) for service in ("state", "toolgateway")] == copies


def test_a_new_message_goes_on_from_the_archive_and_brings_the_journal_back(shop):
    chat(shop.client, "One.", "again", order="again")
    wait_until_moved(shop, "again", "state", "toolgateway")
    version = copy_of(shop, "again", "toolgateway")

    run = chat(shop.client, "Two.", "again", order=None)

    assert [one["content"] for one in run.output["messages"]] == ["One.", "Noted: One.", "Two.", "Noted: Two."]
    # The run called no tool, so only its claim can have brought the journal back, to move out again.
    until(lambda: copy_of(shop, "again", "toolgateway") not in (version, None))


def test_threads_are_found_by_their_values_however_those_were_written(shop):
    api = get_sync_client(url=shop.http, api_key=shop.api_key)
    for name, order in (("v1", {"id": 7, "tags": ["a"]}), ("v2", {"id": 8}), ("v3", [{"id": 7}]), ("v4", {"id": 9})):
        chat(shop.client, f"About {name}.", name, "vera", order=order)
    shop.client.session("v4").update_state({"order": {"id": 7.0}})
    wait_until_moved(shop, "v4")

    def found(values, **options):
        assert api.threads.count(values=values) == len(list(shop.client.sessions(values=values)))
        return [one["thread_id"] for one in api.threads.search(values=values, **options)]

    for _ in range(2):
        assert found({"order": {"id": 7}}) == ["v4", "v1"]
    assert found({"order": {"id": 7}}, offset=1) == found({"order": {"tags": ["a"]}}) == ["v1"]
    assert found({"order": [{"id": 7}]}) == ["v3"]
    assert found({"messages": [{"content": "About v2."}]}) == ["v2"]
    assert shop.client.count_sessions(user="vera", tool="pay", status="idle") == 4
    assert shop.client.count_runs(user="vera") == 4
    assert [one.id for one in shop.client.sessions(user="vera", order="id", ascending=True)] == ["v1", "v2", "v3", "v4"]
    chat(shop.client, "Changed.", "v1", order={"id": 1})
    assert found({"order": {"id": 7}}) == ["v4"]


def test_a_search_tells_an_end_user_nothing_that_it_may_not_read(shop):
    chat(shop.client, "Mine.", "hidden", "eve", order="secret")

    with Client(shop.address, shop.key(user="eve")) as eve:
        assert eve.count_sessions(values={"messages": [{"content": "Mine."}]}) == 1
        assert (eve.count_sessions(values={"order": "secret"}), list(eve.sessions(values={"order": "secret"}))) == (
            0,
            [],
        )
        with pytest.raises(PermissionDenied):
            eve.count_sessions(tool="pay")
    assert shop.client.count_sessions(values={"order": "secret"}) == 1
