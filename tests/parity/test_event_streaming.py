"""The protocol of `@langchain/react`, compared by what a client makes of its events."""

import functools

import pytest

from tests.front_ends.threads import Thread, data_of, say, status_of, until_end

WEATHER = say('weather {"city": "Oslo"}', id="question")
UNREAD = ("index", "extras")


def summary(events):
    """Leaves out how a reply is cut up, and its metadata. LangGraph's server rewrites the messages of a state."""
    by_channel = {}
    for event in events:
        method, namespace, data = event["method"], event["params"]["namespace"], event["params"]["data"]
        if method == "values":
            data = [(one["type"], one["id"], text_of(one["content"])) for one in data["messages"]]
        elif method == "messages":
            if data["event"] in ("content-block-start", "content-block-delta"):
                continue
            data = {name: data.get(name) for name in ("event", "role", "id", "tool_call_id", "index", "content")}
            data["content"] = {name: one for name, one in (data["content"] or {}).items() if name not in UNREAD}
        # test_differences.py shows that LangGraph's server leaves these out.
        of_a_tool = method == "tools" or (namespace and namespace[-1].startswith("tools:"))
        if method != "updates" and not (of_a_tool and len(namespace) > (method == "messages")):
            by_channel.setdefault(method, []).append([namespace, data])
    return by_channel


def text_of(content):
    return content if isinstance(content, str) else "".join(block.get("text", "") for block in content)


@pytest.fixture
def same(same):
    """A reply that goes back to its provider is compared by its text. test_differences.py shows why."""

    def with_texts(script, server):
        answer = script(server)
        for request in (one for provider in server.providers for one in provider.requests):
            for message in request["messages"]:
                message["content"] = text_of(message["content"])
        return answer

    return lambda script: same(functools.partial(with_texts, script))


@pytest.mark.parametrize("agent", ["openai", "anthropic", "nested"])
def test_a_run_has_the_same_messages_tool_calls_states_and_lifecycle(same, agent):
    def script(server):
        started = (thread := Thread(server.http)).start(agent, WEATHER)
        return [started["result"], summary(thread.replay())]

    assert same(script)[1]["values"][-1][1][-1][2] == "It rains in Oslo."


def test_an_interrupt_is_answered_by_its_id(same):
    def script(server):
        (thread := Thread(server.http)).start("reviewed", WEATHER)
        with thread.events() as events:
            (asked,) = data_of(asking := until_end(events), "input.requested")
            wrong = thread.respond("0" * 32, True)["error"]
            right = thread.respond(asked["interrupt_id"], {"decisions": [{"type": "approve"}]})["result"]
            # LangGraph's server repeats the last state after a pause.
            next(event for event in events if status_of(event) == "running")
            return [summary(asking), wrong, right, summary(until_end(events))]

    assert same(script)[1] == "no_such_interrupt"


def test_failures_have_the_same_form(same):
    def script(server):
        (thread := Thread(server.http)).start("openai", {"messages": 5})
        answers = [thread.send("state.get"), thread.send("run.start"), thread.send("run.start", id=None)]
        errors = [[one.status_code, *(one.json()[name] for name in ("type", "id", "error"))] for one in answers]
        return [data_of(thread.replay(), "lifecycle"), errors]

    assert same(script)[0][-1]["event"] == "failed"
