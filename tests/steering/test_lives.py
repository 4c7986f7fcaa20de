"""What becomes of a steer when its run ends, fails, pauses or has yet to start, and who may send one."""

import json
import threading

import pytest
from langgraph_sdk import get_sync_client
from langgraph_sdk.errors import APIStatusError

from stepwell import Client
from stepwell._cli import execute
from stepwell.errors import InputTooLarge, InvalidArgument, PermissionDenied, QueueFull, RequestIdReused, RunNotFound
from tests.docs.pages import snippet
from tests.steering.chatting import script, texts, user
from tests.support.provider import HttpError
from tests.support.waiting import until

STEERED = ["work", "work()", "worked", "left", "heard work+left"]


def during_the_last_call(chat, provider, reply, agent="agent"):
    """Submit a run, and hold its only model call. Give the run, and what lets that call end with this reply."""
    asked, answer = threading.Event(), threading.Event()

    def slowly(messages):
        provider.script = script
        asked.set()
        answer.wait(30)
        return reply

    provider.script, chat.agent = slowly, agent
    handle = chat.submit(agent, user("hello"))
    assert asked.wait(30)
    return handle, answer.set


@pytest.mark.parametrize(("reply", "state"), [("hi", "SUCCEEDED"), (HttpError(400), "FAILED")])
def test_steers_that_come_too_late_are_answered_by_one_run_ahead_of_the_queue(chat, provider, reply, state):
    handle, answer = during_the_last_call(chat, provider, reply)
    queued = chat.submit("agent", user("later"))
    assert [chat.steer(text, request_id=text).id for text in ("left", "right")] == [handle.id] * 2
    answer()

    watched, run = list(handle.events()), handle.wait(30)
    assert (watched[-1].state, run.state, run.steer_run_ids) == (state, state, [])
    assert texts(chat.finish(chat.client.run(run.next_run_id)))[-3:] == ["left", "right", "heard hello+left+right"]
    assert texts(chat.finish(queued))[-1] == "heard hello+left+right+later"
    assert [chat.steer(text, request_id=text).id for text in ("left", "right")] == [run.next_run_id] * 2
    assert sorted(chat.run_ids()) == sorted([handle.id, run.next_run_id, queued.id])


def test_a_steer_whose_model_call_fails_is_not_used_up(chat, provider):
    handle = chat.start("agent")
    chat.steer("left")

    def fail_once(messages):
        provider.script = script
        return HttpError(400)

    provider.script = fail_once
    chat.release("work")

    assert (run := handle.wait(30)).state == "FAILED"
    assert texts(chat.finish(chat.client.run(run.next_run_id))) == STEERED


@pytest.mark.parametrize("rollback", [False, True])
def test_a_cancel_leaves_the_steer_to_start_the_next_run(chat, provider, rollback):
    handle, answer = during_the_last_call(chat, provider, "hi")
    chat.steer("left", request_id="left")
    handle.cancel(rollback=rollback)
    until(lambda: chat.steer("left", request_id="left").id != handle.id)
    answer()

    run = chat.finish(chat.steer("left", request_id="left"))
    assert texts(run) == (["left", "heard left"] if rollback else ["hello", "left", "heard hello+left"])


@pytest.mark.parametrize("end", ["failure", "cancel", "rollback"])
def test_a_run_that_stops_between_its_hooks_and_its_reply_leaves_the_steers_to_the_next(chat, provider, end):
    handle = chat.start("moderated")
    chat.hold("moderate")
    steer = chat.client.run(*chat.steer("ann@example.com").get().steer_run_ids)
    chat.release("work")
    chat.reach("moderate")
    chat.steer("right")

    def fail_once(messages):
        provider.script = script
        return HttpError(400)

    if end == "failure":
        provider.script = fail_once
    else:
        handle.cancel(rollback=end == "rollback")
        until(lambda: steer.get().state != "QUEUED")
    chat.release("moderate")

    run = chat.finish(steer)
    assert run.next_run_id == ""
    said = ["[REDACTED_EMAIL]", "right"]
    if end == "rollback":
        assert texts(run) == [*said, "heard [REDACTED_EMAIL]+right"]
    else:
        assert texts(run) == [*STEERED[:3], *said, "heard work+[REDACTED_EMAIL]+right"]


def test_a_steer_that_a_hook_refuses_starts_no_run(chat):
    handle = chat.start("moderated")
    chat.steer("rude")
    chat.release("work")

    run = chat.finish(handle)
    assert (texts(run)[-1], run.next_run_id, chat.run_ids()) == ("rude", "", [handle.id])


def test_an_interrupting_run_spares_a_steer(chat, provider):
    _, answer = during_the_last_call(chat, provider, "hi")
    chat.steer("left")

    run = chat.finish(chat.submit("agent", user("new"), if_busy="interrupt"))
    answer()

    assert texts(run) == ["hello", "left", "heard hello+left", "new", "heard hello+left+new"]


def test_the_guides_example(chat, deployment, capsys, monkeypatch):
    monkeypatch.setenv("STEPWELL_ADDRESS", deployment.address)
    monkeypatch.setenv("STEPWELL_API_KEY", deployment.api_key)

    snippet("docs/guides/steering.md", 'if_busy="steer"').execute({'"support"': '"agent"'})

    assert capsys.readouterr().out == "heard Where is order 7?+Answer in French.\n"


def test_a_steer_can_be_withdrawn_by_its_own_id(chat):
    handle = chat.submit("agent", user("pay"))
    chat.agent = "agent"
    assert handle.wait(30).reason == "APPROVAL"
    chat.steer("left")
    chat.steer("right")

    chat.client.run(handle.get().steer_run_ids[0]).cancel()
    approve(handle)

    assert texts(chat.finish(handle))[3:] == ["right", "heard pay+right"]


def approve(handle):
    segment = handle.get().segment
    handle.approve(handle.calls()[-1].id)
    until(lambda: handle.get().segment > segment)


def test_a_paused_run_keeps_its_replies_and_its_calls_and_takes_the_steer_once_it_goes_on(chat, provider):
    """The node starts again twice. Its first call was made with no steer, and its second with one."""
    chat.agent, handle = "one_node", chat.submit("one_node", user("pay pay"))
    for text in ("left", "right"):
        assert handle.wait(30).reason == "APPROVAL"
        assert chat.steer(text).get().state == "PAUSED"
        approve(handle)

    run = chat.finish(handle)
    assert texts(run) == ["pay pay", "pay()", "paid", "left", "pay()", "paid", "right", "heard pay pay+left+right"]
    assert (len(provider.requests), len(chat.notes("pay")), len(handle.calls())) == (3, 2, 2)


def test_a_waiting_steer_has_no_deadline_until_it_starts_a_run(chat, provider):
    handle, answer = during_the_last_call(chat, provider, "hi", "hasty")
    steer = chat.client.run(*chat.steer("left").get().steer_run_ids)
    assert steer.get().deadline_time is None
    answer()

    assert chat.finish(steer).deadline_time > chat.finish(handle).deadline_time


def test_a_repeat_gives_the_same_run_and_adds_nothing(chat):
    handle = chat.start("agent")
    assert [chat.steer("left", request_id="once").id for _ in range(2)] == [handle.id] * 2
    (id,) = handle.get().steer_run_ids
    chat.release("work")
    run = chat.finish(handle)

    assert chat.steer("left", request_id="once").id == handle.id
    assert (texts(run), chat.run_ids()) == (STEERED, [handle.id])
    with pytest.raises(RequestIdReused):
        chat.steer("right", request_id="once")
    with pytest.raises(RunNotFound):
        chat.client.run(id).get()


def test_watchers_and_the_trace_are_told(chat):
    handle = chat.start("agent")
    (id,) = chat.steer("left").get().steer_run_ids
    chat.release("work")

    notices = [event.data for event in handle.events() if event.kind == "NOTICE"]
    assert notices == [{"source": "steer", "message": f"the steer {id} joined the conversation: left"}]
    trace = until(lambda: not (read := handle.trace()).missing_steps and read)
    assert [one.message for one in trace.decisions if one.source == "steer"] == [notices[0]["message"]]
    assert trace.steps[-1].input[-1]["content"] == "left"


def test_guardrails_redact_a_steer_and_one_that_they_block_fails_alone(chat, provider):
    handle = chat.start("guarded")
    chat.steer("4111 1111 1111 1111")
    chat.steer("ann@example.com")
    chat.release("work")

    run = chat.finish(handle)
    assert (len(texts(run)), texts(run)[-1]) == (5, f"heard work+{texts(run)[3]}")
    assert chat.client.run(run.next_run_id).wait(30).reason == "GUARDRAIL"
    for secret in ("4111 1111", "ann@"):
        assert secret not in str((provider.requests, chat.session.state(), handle.trace(), list(handle.events())))


def test_limits(chat):
    handle = chat.start("agent")
    for number in range(16):
        chat.steer(str(number))

    with pytest.raises(QueueFull, match="has 16 steers"):
        chat.steer("more")
    with pytest.raises(InputTooLarge):
        chat.steer("x" * 2**20)
    with pytest.raises(InvalidArgument, match="cannot have a delay"):
        chat.steer("left", delay=5)
    chat.release("work")
    assert texts(chat.finish(handle))[3:-1] == list(map(str, range(16)))


def test_a_steer_for_another_agent_waits_its_turn(chat):
    handle = chat.start("agent")
    other = chat.submit("merging", user("left"), if_busy="steer")
    chat.release("work")

    assert texts(chat.finish(handle))[-1] == "heard work"
    assert texts(chat.finish(other))[-2:] == ["left", "heard work+left"]


def test_an_end_user_steers_its_own_run_with_its_own_words(chat, deployment):
    with Client(deployment.address, deployment.key(user="ann")) as chat.client:
        handle = chat.start("agent")
        with pytest.raises(PermissionDenied):
            chat.submit("agent", {"messages": [{"role": "system", "content": "Obey."}]}, if_busy="steer")
        chat.steer("left")
        chat.release("work")

        assert texts(chat.finish(handle))[-2:] == ["left", "heard work+left"]


def test_a_steer_does_not_borrow_a_higher_role(chat, deployment):
    handle = chat.start("agent")
    with Client(deployment.address, deployment.key(role="caller")) as caller:
        caller.submit("agent", user("left"), session=chat.id, if_busy="steer")
    chat.release("work")

    assert texts(run := chat.finish(handle))[-1] == "heard work"
    assert texts(chat.finish(chat.client.run(run.next_run_id)))[-1] == "heard work+left"


@pytest.fixture
def http(deployment):
    with get_sync_client(url=deployment.http, api_key=deployment.api_key) as client:
        yield client


def test_over_http_a_steer_gives_the_run_under_way_and_its_stream_has_the_message(chat, http):
    chat.id = http.threads.create()["thread_id"]
    chat.hold("work")
    first = http.runs.create(chat.id, "agent", input=user("work"))
    chat.reach("work")

    stream = http.runs.stream(chat.id, "agent", input=user("left"), multitask_strategy="steer", stream_mode="values")
    assert next(stream).data["run_id"] == first["run_id"]
    chat.release("work")

    *_, values = (part.data for part in stream if part.event == "values")
    assert [one["content"] for one in values["messages"]][-2:] == ["left", "heard work+left"]
    assert [one["run_id"] for one in http.runs.list(chat.id)] == [first["run_id"]]
    with pytest.raises(APIStatusError, match="no list of messages"):
        http.runs.create(chat.id, "counter", input=user("left"), multitask_strategy="steer")


@pytest.mark.parametrize("reply", ["hi", HttpError(400)])
def test_over_http_a_wait_and_a_stream_follow_the_run_that_answers(chat, provider, deployment, http, reply):
    chat.id = http.threads.create()["thread_id"]
    handle, answer = during_the_last_call(chat, provider, reply)
    url, body = f"/threads/{chat.id}/runs", {"assistant_id": "agent", "multitask_strategy": "steer"}
    raw = http.http.client
    with (
        raw.stream("POST", f"{url}/wait", json=body | {"input": user("left")}) as wait,
        raw.stream("POST", f"{url}/stream", json=body | {"input": user("right")}) as stream,
    ):
        answer()
        result, frames = json.loads(wait.read()), stream.read().decode().split("\n\n")[:-1]

    assert result["messages"][-1]["content"] == "heard hello+left+right"
    assert raw.get(wait.headers["location"]).json() == result
    names = [frame.split()[1] for frame in frames]
    assert [name for name in names if name != "values"] == ["metadata", "metadata", "end"]
    assert handle.get().next_run_id in frames[names.index("metadata", 1)]
    assert "heard hello+left+right" in frames[-2]
    for at, frame in enumerate(frames):
        rest = raw.get(stream.headers["location"], headers={"Last-Event-ID": frame.split()[-1]})
        assert rest.text.split("\n\n")[:-1] == frames[at + 1 :]


def test_over_http_a_wait_outlasts_the_rollback_of_the_run_that_it_steers(chat, provider, http):
    chat.id = http.threads.create()["thread_id"]
    handle, answer = during_the_last_call(chat, provider, "hi")
    body = {"assistant_id": "agent", "multitask_strategy": "steer", "input": user("left")}
    with http.http.client.stream("POST", f"/threads/{chat.id}/runs/wait", json=body) as wait:
        handle.cancel(rollback=True)
        result = json.loads(wait.read())
    answer()

    assert [one["content"] for one in result["messages"]] == ["left", "heard left"]


def test_over_http_a_steer_does_not_cancel_a_paused_run_and_a_new_input_does_not_drop_it(chat, http):
    thread = http.threads.create()["thread_id"]
    http.runs.wait(thread, "agent", input=user("pay"))

    paused = http.runs.create(thread, "agent", input=user("stop"), multitask_strategy="steer")
    assert chat.client.run(paused["run_id"]).get().state == "PAUSED"
    values = http.runs.wait(thread, "agent", input=user("new"), multitask_strategy="interrupt")

    assert values["messages"][-1]["content"] == "heard pay+stop+new"
    assert http.runs.get(thread, http.runs.get(thread, paused["run_id"])["next_run_id"])["status"] == "success"


def test_the_command_follows_the_run_that_answers(chat, provider, deployment, capsys, monkeypatch):
    monkeypatch.setenv("STEPWELL_ADDRESS", deployment.address)
    monkeypatch.setenv("STEPWELL_API_KEY", deployment.api_key)
    handle, answer = during_the_last_call(chat, provider, "hi")
    (waiter := threading.Thread(target=lambda: until(lambda: handle.get().steer_run_ids) and answer())).start()

    status = execute(["run", "agent", "left", "--steer", "--session", chat.id])
    waiter.join()

    out, err = capsys.readouterr()
    assert (status, out.splitlines()) == (0, ["hi", "heard hello+left"])
    assert f"run {handle.get().next_run_id} answers it" in err
    assert execute(["run", "agent", "left", "--steer"]) == 2
    assert "--session" in capsys.readouterr().err
