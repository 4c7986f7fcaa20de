"""Agents of the OpenAI Agents SDK and Pydantic AI, inside an entrypoint."""

import json

import pytest

from stepwell.testing import tool_call

CONFIG = "foreign.toml"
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
