"""A search's `extract`."""

import pytest

from stepwell.errors import InvalidArgument
from tests.end_users.conftest import say


def test_paths_lead_into_what_is_not_selected_and_give_null_where_they_end(backend):
    thread = backend.sdk.threads.create(metadata={"trip": {"stops": ["Oslo", "Rome"]}})["thread_id"]
    backend.sdk.runs.wait(thread, "chat", input=say("Hi."), config={"tags": ["beta"]})
    paths = {"last": "values.messages[-1].content", "stop": "metadata.trip.stops[1]", "tags": "config.tags"}
    nowhere = {"past": "values.messages[2]", "key": "values.messages.content", "index": "metadata[0]"}

    found = backend.sdk.threads.search(select=["thread_id"], extract=paths | nowhere)

    extracted = {"last": "Noted: Hi.", "stop": "Rome", "tags": ["beta"]} | dict.fromkeys(nowhere)
    assert found == [{"thread_id": thread, "extracted": extracted}]


def test_the_client_extracts_from_values_and_attributes(backend):
    backend.grpc.session("blank").set_attributes({"topic": "trips"})
    backend.thread("chat", "Hi.")

    found = backend.grpc.sessions(extract={"first": "values.messages[0].content", "topic": "attributes.topic"})

    assert [one.extracted for one in found] == [{"first": "Hi.", "topic": None}, {"first": None, "topic": "trips"}]


def test_an_end_user_extracts_no_private_key(ann, backend):
    ann.thread("chat", "Hi.")
    paths = {"it": "values.private"}

    for one, expected in ((ann, None), (backend, "INSIDE")):
        assert one.sdk.threads.search(extract=paths)[0]["extracted"] == {"it": expected}
        assert next(one.grpc.sessions(extract=paths)).extracted == {"it": expected}


@pytest.mark.parametrize(
    "paths",
    [{"a": "status"}, {"a": ""}, {"a": "values[x]"}, {"a b": "values"}, {f"a{n}": "values" for n in range(11)}],
    ids=["root", "empty", "index", "name", "many"],
)
def test_a_bad_path_is_refused(backend, paths):
    answer = backend.http.post("/threads/search", json={"extract": paths})

    assert (answer.status_code, "extract" in answer.text) == (422, True)
    with pytest.raises(InvalidArgument, match="extract"):
        list(backend.grpc.sessions(extract=paths))
