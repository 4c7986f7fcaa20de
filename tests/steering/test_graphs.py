"""Where a steer lands, in graphs of each usual shape."""

import pytest

from stepwell.errors import InvalidArgument
from stepwell.testing import replay, tool_call
from tests.steering.chatting import CONFIG, texts, user
from tests.support.waiting import until

STEERED = ["work", "work()", "worked", "left", "right", "heard work+left+right"]
SHAPES = [
    "agent",
    "hooked",
    "pre_hooked",
    "hooked_supervisor",
    "react",
    "merging",
    "adding",
    "delta",
    "replacing",
    "supervisor",
    "sdk",
    "ready_made",
]


def steer_twice(chat, agent):
    handle = chat.start(agent)
    assert [chat.steer(text).id for text in ("left", "right")] == [handle.id] * 2
    chat.release("work")
    return handle, chat.finish(handle)


@pytest.mark.parametrize("agent", SHAPES)
def test_the_next_model_call_sees_steers_in_order_and_the_transcript_has_them_once(chat, agent):
    handle, run = steer_twice(chat, agent)

    assert texts(run) == texts(handle.get()) == STEERED
    assert (run.steer_run_ids, run.next_run_id, chat.run_ids()) == ([], "", [handle.id])
    assert len(chat.notes("work")) == 1


@pytest.mark.parametrize("agent", ["delta", "adding", "replacing"])
def test_a_steer_of_an_idle_session_starts_a_run_that_continues_the_conversation(chat, agent):
    first, _ = steer_twice(chat, agent)

    run = chat.finish(handle := chat.steer("on"))

    assert handle.id != first.id
    assert texts(run) == [*STEERED, "on", "heard work+left+right+on"]


@pytest.mark.parametrize("agent", ["buffered", "one_node"])
def test_a_run_that_waits_for_no_commit_before_its_next_call_is_told_of_a_steer(chat, agent):
    handle = chat.start(agent)
    chat.steer("left")
    chat.let_it_hear()
    chat.release("work")

    assert texts(chat.finish(handle)) == ["work", "work()", "worked", "left", "heard work+left"]


def test_a_steer_outlives_a_worker_whose_messages_the_supervisor_drops(chat):
    assert texts(steer_twice(chat, "terse_supervisor")[1]) == ["work", "left", "right", "heard work+left+right"]


def test_an_edge_that_reads_the_last_message_routes_as_it_would_have(chat):
    assert texts(steer_twice(chat, "routed")[1]) == STEERED


def test_parallel_models_both_see_a_steer_that_is_written_once(chat):
    handle = chat.start("side_by_side", "hello", at="wait")
    chat.steer("left")
    chat.release("wait")

    assert texts(chat.finish(handle)) == ["hello", "left", "heard hello+left", "heard hello+left"]


@pytest.mark.parametrize("api", ["messages", "responses", "generate_content"])
def test_a_providers_own_sdk_is_steered_in_its_own_format(chat, provider, api):
    provider.answer(tool_call("work"), "done")
    first, steer = ({"role": "user", "content": text} for text in ("work", "left"))
    if api == "generate_content":
        first, steer = ({"role": "user", "parts": [{"text": text}]} for text in ("work", "left"))
    chat.hold("work")
    handle = chat.submit("formats", {"messages": [first]}, config={"configurable": {"api": api}})
    chat.reach("work")
    chat.submit("formats", {"messages": [steer]}, if_busy="steer")
    chat.release("work")

    messages = chat.finish(handle).output["messages"]
    (sent,) = (one for name, one in provider.requests[-1].items() if name in ("messages", "input", "contents"))
    assert (len(messages), messages[-2], len(sent), sent[-1]) == (5, steer, 4, steer)


def test_a_sub_agent_with_its_own_conversation_is_not_steered(chat):
    handle = chat.start("delegating", "consult")
    chat.steer("left")
    chat.release("work")

    assert texts(chat.finish(handle)) == ["consult", "consult()", "heard work", "left", "heard consult+left"]


def test_an_orchestrator_answers_a_steer_that_came_while_its_worker_ran(chat):
    chat.agent, worker = "orchestrator", chat.deployment.probe_dir / "every.hold"
    worker.touch()
    handle = chat.submit("orchestrator", user("plan"))
    until(lambda: handle.get().child_run_ids)
    chat.steer("left")
    chat.let_it_hear()
    worker.unlink()

    asked, steer, answer = texts(chat.finish(handle))
    assert (asked, steer) == ("plan", "left")
    assert answer.startswith("heard plan+left+")


def test_a_model_that_only_writes_a_title_does_not_use_a_steer_up(chat):
    handle = chat.start("titled", "hello", at="title")
    chat.steer("left")
    chat.let_it_hear()
    chat.release("title")

    run = chat.finish(handle)
    assert texts(run) == ["hello", "heard hello"]
    assert texts(chat.finish(chat.client.run(run.next_run_id))) == ["hello", "heard hello", "left", "heard hello+left"]


def test_a_steer_that_a_planner_has_seen_does_not_start_another_run(chat):
    handle = chat.start("planning", "hello", at="wait")
    chat.steer("left")
    chat.release("wait")

    run = chat.finish(handle)
    assert (texts(run), run.next_run_id) == (["hello", "left", "Booked."], "")


def test_the_agents_own_middleware_reads_a_steer_before_its_model_does(chat, provider):
    handle = chat.start("hooked")
    chat.steer("ask ann@example.com")
    chat.release("work")

    assert texts(chat.finish(handle))[3:] == ["ask [REDACTED_EMAIL]", "heard work+ask [REDACTED_EMAIL]"]
    assert "ann@" not in str(provider.requests)


def test_middleware_that_reads_only_the_last_message_reads_every_steer(chat, provider):
    handle = chat.start("masking")
    for text in ("ann@example.com", "bo@example.com", "thanks"):
        chat.steer(text)
    chat.release("work")

    assert texts(chat.finish(handle))[-1] == "heard work+[REDACTED_EMAIL]+[REDACTED_EMAIL]+thanks"
    assert "@example" not in str(provider.requests)


def test_a_steer_of_a_run_that_has_yet_to_call_its_model_does_not_hide_its_input_from_middleware(chat, provider):
    handle = chat.start("slow_to_start", "ann@example.com", at="wait")
    chat.steer("thanks")
    chat.release("wait")

    assert texts(chat.finish(handle)) == ["[REDACTED_EMAIL]", "thanks", "heard [REDACTED_EMAIL]+thanks"]
    assert len(provider.requests) == 1


def test_a_message_keeps_its_id_unless_that_would_replace_another(chat):
    chat.agent = "agent"
    chat.hold("work")
    handle = chat.submit("agent", user("work", id="first"))
    chat.reach("work")
    for text, id in (("left", "first"), ("right", "mine")):
        chat.submit("agent", user(text, id=id), if_busy="steer")
    left, _ = handle.get().steer_run_ids
    chat.release("work")

    run = chat.finish(handle)
    assert texts(run) == STEERED
    assert [one["id"] for one in run.output["messages"] if one["type"] == "human"] == ["first", left, "mine"]


@pytest.mark.parametrize("agent", ["agent", "hooked", "hooked_supervisor", "terse_supervisor", "sdk"])
def test_a_steered_run_replays(chat, provider, agent):
    handle, run = steer_twice(chat, agent)
    until(lambda: not handle.trace().missing_steps)
    calls = len(provider.requests)

    replayed = replay(handle.recording(), CONFIG)

    assert replayed.divergence is None
    assert [one.get("content") for one in replayed.output["messages"]] == [
        one.get("content") for one in run.output["messages"]
    ]
    assert len(provider.requests) == calls


@pytest.mark.parametrize(
    ("agent", "input", "reason"),
    [
        ("counter", {"names": ["a"]}, "has no list of messages"),
        ("agent", "left", "with no other key"),
        ("titled", user("left") | {"title": "x"}, "with no other key"),
        ("agent", {"messages": []}, "messages of a user"),
        ("agent", {"messages": [{"role": "assistant", "content": "x"}]}, "messages of a user"),
        ("agent", {"messages": [7]}, "messages of a user"),
        ("agent", {"messages": [{"role": "user"}]}, "messages of a user"),
    ],
)
def test_what_cannot_steer_is_refused_with_the_reason(chat, agent, input, reason):
    with pytest.raises(InvalidArgument, match=reason):
        chat.submit(agent, input, if_busy="steer")
    assert chat.run_ids() == []
