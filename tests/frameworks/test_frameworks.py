"""Agents of the OpenAI Agents SDK and Pydantic AI, inside an entrypoint."""

import json
from pathlib import Path

import pytest

from stepwell.testing import replay, tool_call
from tests.support.fork_server import run_forked

PROJECT, CONFIG = Path(__file__).with_name("project"), "foreign.toml"
FRAMEWORKS = ["openai_agents", "streaming", "pydantic"]
pytestmark = pytest.mark.slow


@pytest.mark.parametrize("agent", FRAMEWORKS)
def test_an_approved_call_runs_once_and_no_model_call_is_paid_twice(chat, provider, agent):
    provider.answer(tool_call("charge", cents=5), "Done.")
    run = chat.submit(agent, "Charge me.")
    assert run.wait(60).reason == "APPROVAL"
    (call,) = run.calls()
    assert (call.arguments, chat.notes("paid")) == ({"cents": 5}, [])

    run.approve(call.id, arguments={"cents": 3})

    ended = chat.finish(run)
    assert (ended.output, chat.notes("paid"), len(provider.requests)) == ("Done.", [3], 2)
    assert "charged 1 with a key" in json.dumps(provider.requests[1])
    assert ended.usage.total_tokens == provider.total_tokens


@pytest.mark.parametrize(("agent", "told"), [("openai_agents", "An error occurred"), ("pydantic", "Too much.")])
def test_the_model_hears_of_a_rejection_and_the_run_goes_on(chat, provider, agent, told):
    provider.answer(tool_call("charge", cents=5), "Sorry.")
    run = chat.submit(agent, "Charge me.")
    assert run.wait(60).reason == "APPROVAL"

    run.reject(run.calls()[0].id, comment="Too much.")

    assert (chat.finish(run).output, chat.notes("paid")) == ("Sorry.", [])
    assert told in json.dumps(provider.requests[1])


@pytest.mark.parametrize(("agent", "tool"), [*((one, "wire") for one in FRAMEWORKS), ("by_hand", "transfer")])
def test_a_guarded_tool_that_cannot_be_intercepted_stops_the_run(chat, provider, agent, tool):
    provider.answer(tool_call(tool, cents=5), "Done.")
    error = chat.submit(agent, "Pay.").wait(60).error
    assert (error.type, chat.notes("paid")) == ("UnguardedTool", [])
    assert f"put @stepwell.tools.tool on the function {tool}" in error.message


def test_a_langchain_tool_that_a_node_renames_is_intercepted(chat, provider):
    provider.answer(tool_call("bank_wire", cents=5))
    assert chat.submit("renaming", "Pay.").wait(60).reason == "APPROVAL"


def test_the_guides_agent_is_approved_and_replays_against_todays_code(chat, provider, monkeypatch):
    provider.answer(tool_call("refund", order=7), "Refunded.")
    run = chat.submit("guide", "Refund order 7.")
    assert run.wait(60).reason == "APPROVAL"
    run.approve(run.calls()[0].id)
    assert chat.finish(run).output == "Refunded."
    for name, value in provider.env.items():
        monkeypatch.setenv(name, value)

    replayed = replay(run.recording(), PROJECT / CONFIG)

    assert (replayed.divergence, replayed.calls, replayed.output, len(provider.requests)) == (None, 3, "Refunded.", 2)


def test_check_lists_the_declared_functions_of_another_frameworks_agent():
    checked = run_forked("check", "--json", cwd=PROJECT.parents[2] / "examples/openai_agents")
    report = json.loads(checked.stdout)

    assert [(one["name"], one["effect"]) for one in report["agents"]["refunds"]] == [
        ("look_up_order", "read"),
        ("refund_order", "write"),
    ]
    assert report["incomplete"] == ["refunds"]
