"""A plain function that is declared as a tool, and that a node calls itself."""

import inspect

import pytest

from stepwell.errors import InvalidArgument
from stepwell.tools import ToolContext, tool
from tests.client.talking import saying, texts

CONFIG = "stepwell.toml"


def awaiting_approval(chat, agent, input):
    run = chat.submit(agent, input)
    assert run.wait(30).reason == "APPROVAL"
    (call,) = run.calls()
    return run, call


def test_outside_a_run_it_is_an_ordinary_function_that_hides_its_context():
    @tool
    def greet(context: ToolContext, name: str = "you") -> str:
        return f"{context.user} greets {name}"

    assert greet(ToolContext("", "ann", "", "", "", "", {}), "bob") == "ann greets bob"
    assert list(inspect.signature(greet).parameters) == ["name"]


@pytest.mark.parametrize("function", ["pay", "pay_async"])
def test_it_waits_for_approval_and_gets_edited_arguments_in_their_own_types(chat, function):
    run, call = awaiting_approval(chat, "plain", {"do": function})
    assert (call.tool, call.arguments) == (function, {"payment": {"cents": 100, "due": "2030-01-01"}, "memo": "rent"})
    assert chat.notes("payments") == []
    with pytest.raises(InvalidArgument):
        run.approve(call.id, arguments={"payment": "less"})

    run.approve(call.id, arguments={"payment": {"cents": 50, "due": "2032-01-01"}})

    assert chat.finish(run).output == "Payment(cents=50, due=datetime.date(2032, 1, 1))"
    assert chat.notes("payments") == [[50, 2032, ""]]


def test_a_rejection_is_raised_in_the_caller(chat):
    run, call = awaiting_approval(chat, "plain", {"do": "pay"})
    run.reject(call.id, comment="Too much.")
    error = run.wait(30).error
    assert (error.type, "Too much." in error.message, chat.notes("payments")) == ("CallRejected", True, [])


def test_a_node_that_starts_again_repeats_no_call_and_gets_equal_results(chat):
    run = chat.submit("plain", {"do": "send_twice"}, user="ann")
    assert run.wait(30).reason == "INTERRUPT"
    run.resume("yes")

    assert chat.finish(run).output == repr([("to ann@example.com", 1), ("to ann@example.com", 2), 1])
    assert chat.notes("sent") == [["to ann@example.com", "and bob", "ann", True]] * 2
    assert [call.arguments for call in run.calls() if call.tool == "close"] == [{"reason": "moved"}]


def test_guardrails_edit_its_arguments(chat):
    assert chat.submit("guarded", {"do": "send_twice"}).wait(30).reason == "INTERRUPT"
    assert [sent[:2] for sent in chat.notes("sent")] == [["to [REDACTED_EMAIL]", "and bob"]] * 2


def test_its_limits_hold(chat):
    chat.run("plain", {"do": "crowd"})
    assert chat.notes("turns") == ["in", "out"] * 3


def test_a_function_that_is_hosted_under_another_name_keeps_that_policy(chat):
    run, call = awaiting_approval(chat, "plain", {"do": "refund"})
    run.approve(call.id)
    assert (call.tool, chat.finish(run).output) == ("hosted_refund", "refunded 7")


def test_a_thread_of_no_run_cannot_pass_an_approval_by(chat):
    assert "belongs to no run" in chat.submit("plain", {"do": "stray"}).wait(30).error.message


def test_a_langchain_tool_made_of_it_is_one_call_with_its_declared_effect(chat):
    run, call = awaiting_approval(chat, "langchain", saying("pay"))
    run.approve(call.id)
    chat.finish(run)
    assert (len(run.calls()), chat.notes("payments")) == (1, [[5, 2031, ""]])

    run = chat.submit("langchain", saying("look"), user="ann")
    assert texts(chat.finish(run).output)[-1] == "order 7 of ann"
    assert "WRITE" not in [call.effect for call in run.calls()]
