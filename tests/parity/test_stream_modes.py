"""The stream modes that show a graph's insides, and the stream of a whole thread."""

import contextlib
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.parity.normal_form import events
from tests.support.waiting import until

WEATHER = {"messages": [{"id": "question", "type": "human", "content": 'weather {"city": "Oslo"}'}]}
MODES = ["tasks", "checkpoints", "debug", "events"]


def of_mode(parts, mode):
    """Within a step, the servers interleave the modes in different ways."""
    return [one for one in parts if one[0].partition("|")[0] == mode]


def by_mode(server, thread, agent, modes=MODES, **options):
    parts = events(server.sdk.runs.stream(thread, agent, stream_mode=modes, **options))
    return {mode: of_mode(parts, mode) for mode in modes}


@pytest.mark.parametrize(("agent", "subgraphs"), [("anthropic", False), ("nested", False), ("nested", True)])
def test_each_mode_shows_an_agents_work(same, agent, subgraphs):
    shown = same(lambda server: by_mode(server, server.thread(), agent, input=WEATHER, stream_subgraphs=subgraphs))

    assert all("It rains in Oslo." in json.dumps(parts) for parts in shown.values())


@pytest.mark.parametrize("mode", ["tasks", "checkpoints"])
def test_a_mode_alone_makes_no_model_stream(same, requests, mode):
    assert same(lambda server: by_mode(server, server.thread(), "openai", [mode], input=WEATHER))[mode]
    assert [one.get("stream") for one in requests] == [False, False]


def test_each_mode_shows_chains_retrievers_commands_and_sends(same):
    shown = same(lambda server: by_mode(server, server.thread(), "insides", input={"do": "work"}))

    assert {"on_custom_event", "on_retriever_end", "on_prompt_end"} < {data["event"] for _, data in shown["events"]}


def test_each_mode_shows_an_interrupt_and_its_answer(same):
    def script(server):
        thread = server.thread()
        asking = by_mode(server, thread, "insides", input={"do": "ask"})
        going_on = by_mode(server, thread, "insides", command={"resume": "yes"})
        # Stepwell gives the graph each answer under its interrupt's id.
        del going_on["events"][0][1]["data"]["input"]
        return [asking, going_on]

    assert same(script)[0]["tasks"][-1][1]["interrupts"][0]["value"] == "sure?"


def test_each_mode_shows_a_failure(same):
    shown = same(lambda server: by_mode(server, server.thread(), "insides", input={"do": "fail"}))

    assert shown["tasks"][-1][1]["error"] == {"error": "ValueError", "message": "it broke"}


@pytest.mark.parametrize("do", ["tagged_nostream", "in_a_subgraph", "reading_the_stream", "with_structured_output"])
def test_the_events_of_a_model_call_do_not_depend_on_how_it_is_made(same, do):
    shown = same(lambda server: by_mode(server, server.thread(), "calls", ["events"], input={"do": do}))

    assert "on_chat_model_end" in {data["event"] for _, data in shown["events"]}


def until_done(parts):
    taken = [next(parts)]
    while "run_done" not in str(taken[-1].data):
        taken.append(next(parts))
    return events(taken)


@pytest.mark.parametrize("modes", ["run_modes", "lifecycle"])
def test_a_threads_stream_has_one_run_after_another(same, modes):
    def script(server):
        sdk, thread = server.sdk, server.thread()
        for request in ({"input": {"do": "ask"}}, {"command": {"resume": "yes"}}):
            list(sdk.runs.stream(thread, "insides", stream_mode="updates", stream_resumable=True, **request))
        parts = sdk.threads.join_stream(thread, last_event_id="-", params={"stream_modes": modes}, stream_mode=modes)
        with contextlib.closing(parts):
            return [until_done(parts), until_done(parts)]

    assert [run[0][0] for run in same(script)] == ["metadata", "metadata"]


def test_a_threads_stream_tells_of_an_edit(same):
    def script(server):
        sdk, thread = server.sdk, server.thread()
        sdk.runs.wait(thread, "insides", input={"do": "work"})
        parts = sdk.threads.join_stream(thread, stream_mode="state_update", params={"stream_modes": "state_update"})
        with contextlib.closing(parts), ThreadPoolExecutor() as pool:
            told = pool.submit(next, parts)
            # Nothing says when LangGraph's server has begun to listen.
            until(lambda: sdk.threads.update_state(thread, {"do": "edited"}, as_node="count") and told.done())
        name, data, _ = told.result()
        return [name, data["thread_id"] == thread, sorted(data["state"]), data["state"]["values"]]

    assert same(script)[-1]["do"] == "edited"
