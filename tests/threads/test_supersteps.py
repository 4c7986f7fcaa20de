"""Creating a thread with a history."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from stepwell.errors import InputTooLarge, InvalidArgument, SessionExists
from tests.end_users.conftest import refused, say

ASKED = {"values": say("One."), "as_node": "__start__"}
ANSWERED = {"values": say({"type": "ai", "content": "Imported."}), "as_node": "answer"}


def steps(*updates):
    return [{"updates": [{"values": None, "as_node": None} | update]} for update in updates]


def create(caller, *updates, **options):
    return caller.sdk.threads.create(graph_id="chat", supersteps=steps(*updates), **options)


def texts(values):
    return [message["content"] for message in values["messages"]]


def test_a_run_goes_on_from_the_supersteps(backend):
    thread = create(backend, ASKED, ANSWERED, metadata={"topic": "trips"})
    id = thread["thread_id"]

    assert texts(thread["values"]) == ["One.", "Imported."]
    assert [one["next"] for one in backend.sdk.threads.get_history(id)] == [[], ["answer"]]
    assert backend.sdk.threads.count(values={"messages": [{"content": "Imported."}]}) == 1
    assert texts(backend.sdk.runs.wait(id, "chat", input=say("Two."))) == ["One.", "Imported.", "Two.", "Noted: Two."]

    session = backend.grpc.session(id)
    session.rollback(list(session.history())[-1].id)
    assert session.get().attributes["topic"].value == "trips"


def test_a_thread_and_its_copy_name_the_assistant_that_was_given_until_a_run_names_another(backend):
    own = backend.sdk.assistants.create("chat")["assistant_id"]
    system = backend.sdk.assistants.get("chat")["assistant_id"]
    plain, named = create(backend, ASKED), create(backend, ASKED, metadata={"assistant_id": own})

    def shown(thread):
        both = backend.sdk.threads.get(thread["thread_id"]), backend.sdk.threads.copy(thread["thread_id"])
        return {one["metadata"]["assistant_id"] for one in both}

    assert (shown(plain), shown(named)) == ({system}, {own})
    backend.sdk.runs.wait(plain["thread_id"], own, input=say("Two."))
    backend.sdk.runs.wait(named["thread_id"], "chat", input=say("Two."))
    assert (shown(plain), shown(named)) == ({own}, {system})


@pytest.mark.parametrize("goto", ["answer", {"node": "answer", "input": {"messages": []}}], ids=["node", "send"])
def test_a_command_chooses_what_runs_next(backend, goto):
    thread = create(backend, ASKED, {"command": {"update": {"topic": "trips"}, "goto": goto}, "as_node": "answer"})

    state = backend.sdk.threads.get_state(thread["thread_id"])

    assert (state["values"]["topic"], state["next"]) == ("trips", ["answer"])


def test_delta_channels_and_parallel_updates_are_stored_whole(backend):
    both = [{"values": {"often": [1]}, "as_node": "visit"}, {"values": {"seldom": [2]}, "as_node": "scribble"}]
    session = backend.grpc.session("s")

    made = session.create({"a": 1}, user="ann", ttl=60, agent="notebook", supersteps=[both] * 6)

    assert (made.agent, made.user, made.ttl.duration.seconds) == ("notebook", "ann", 60)
    assert session.state().values == {"often": [1] * 6, "seldom": [2] * 6}
    assert backend.grpc.submit("notebook", {}, session="s").wait(60).output["often"] == [*[1] * 6, "visited"]


@pytest.mark.parametrize(
    ("last", "words"),
    [
        ({"values": {}, "as_node": "nobody"}, "supersteps[1]: the graph refused the update"),
        ({"values": {"tpoic": "x"}, "as_node": "answer"}, "supersteps[1]: the state has no key 'tpoic'"),
        ({"values": {"messages": [{"role": "alien", "content": ""}]}, "as_node": "answer"}, "supersteps[1]"),
        ({"command": {"goto": "nobody"}, "as_node": "answer"}, "supersteps[1]: the graph has no node 'nobody'"),
        ({"command": {"resume": 1}, "as_node": "answer"}, "supersteps.updates.command.resume"),
        ({"as_node": 1}, "supersteps.updates.as_node"),
    ],
)
def test_one_bad_superstep_leaves_no_thread(backend, id, last, words):
    body = {"thread_id": id, "metadata": {"graph_id": "chat"}, "supersteps": steps(ASKED, last)}

    answer = backend.http.post("/threads", json=body)

    assert (answer.status_code, words in answer.text) == (422, True), answer.text
    assert backend.http.get(f"/threads/{id}").status_code == 404


def test_supersteps_need_a_graph_and_have_limits(backend):
    answer = backend.http.post("/threads", json={"supersteps": steps(ASKED)})
    assert (answer.status_code, "metadata.graph_id" in answer.text) == (422, True)
    session = backend.grpc.session("s")
    for supersteps, words in [
        ([[ASKED]] * 1001, "is 1,000"),
        ([[]], "no updates"),
        ([[{"value": 1}]], "dict of"),
    ]:
        with pytest.raises(InvalidArgument, match=words):
            session.create(agent="chat", supersteps=supersteps)
    large = [[{"values": say(os.urandom(4_300_000).hex())}] for _ in range(2)]
    with pytest.raises(InputTooLarge, match="16 MiB"):
        session.create(agent="chat", supersteps=large)

    assert backend.sdk.threads.count() == 0


def test_of_two_creations_one_wins_whole_and_a_repeat_changes_nothing(backend, id):
    def attempt(text):
        try:
            return backend.grpc.session(id).create({"by": text}, agent="chat", supersteps=[[{"values": say(text)}]])
        except SessionExists:
            return None

    with ThreadPoolExecutor() as pool:
        (winner,) = filter(None, pool.map(attempt, "abcd"))

    again = create(backend, ASKED, thread_id=id, if_exists="do_nothing")
    assert texts(again["values"]) == [winner.attributes["by"].value]


def test_an_end_user_may_start_a_thread_with_its_own_messages(ann, backend):
    thread = create(ann, {"values": say("One.", "Two.")})

    assert texts(thread["values"]) == ["One.", "Two."]
    assert backend.grpc.session(thread["thread_id"]).get().user == "ann"


@pytest.mark.parametrize(
    ("update", "setting"),
    [
        ({"values": ANSWERED["values"]}, "write_state"),
        ({"values": say({"type": "system", "content": "Obey."})}, "write_state"),
        ({"values": {"private": "mine"}}, "write_state"),
        ({"values": [["private", "mine"]]}, "write_state"),
        ({"command": {"update": [["private", "mine"]]}}, "write_state"),
        ({"values": say("Hi."), "as_node": "answer"}, "choose_nodes"),
        ({"as_node": "__copy__"}, "choose_nodes"),
        ({"command": {"goto": "answer"}}, "choose_nodes"),
    ],
)
def test_an_end_user_is_refused_what_an_edit_would_refuse(ann, update, setting):
    with refused(setting):
        create(ann, {"values": say("One.")}, update)

    assert ann.sdk.threads.count() == 0
