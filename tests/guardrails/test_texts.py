from dataclasses import dataclass

from langchain_core.messages import AIMessage, ToolMessage
from langgraph.types import Command
from pydantic import BaseModel

from stepwell_scheduler.policies.guardrails.texts import in_calls, in_reply, in_value


def hide(text):
    return text.replace("secret", "*").replace("4111", "*")


class Answer(BaseModel):
    text: str


@dataclass(frozen=True)
class Row:
    cell: str


def test_what_has_no_match_is_not_copied():
    value = {"a": [1, "b", (Row("c"), Answer(text="d"))], "m": ToolMessage(["e"], tool_call_id="1")}
    assert in_value(value, hide) is value


def test_text_and_numbers_are_found_at_any_depth_and_the_original_is_left_alone():
    value = {"rows": (Row("a secret"), Answer(text="secret")), "card": 41110, "count": 3}
    assert in_value(value, hide) == {"rows": (Row("a *"), Answer(text="*")), "card": "*0", "count": 3}
    assert value["rows"][0].cell == "a secret"


def test_a_message_keeps_its_envelope_and_its_media():
    image = {"type": "image", "base64": "secret"}
    message = {"role": "user", "id": "secret", "content": ["sec", image, {"type": "text", "text": "ret"}]}
    assert in_value(message, hide) == message | {"content": [{"type": "text", "text": "*"}, image]}


def test_a_handoff_is_checked_for_its_own_result_alone():
    history = [AIMessage("an old secret")]
    command = Command(goto="next", update={"messages": [*history, ToolMessage("secret", tool_call_id="1")]})
    edited = in_value(command, hide)
    assert (edited.goto, [one.text for one in edited.update["messages"]]) == ("next", ["an old secret", "*"])


def test_a_reply_loses_every_copy_of_its_text():
    reply = AIMessage(
        [{"type": "thinking", "thinking": "a secret", "signature": "s"}, {"type": "text", "text": "the secret"}],
        additional_kwargs={"parsed": Answer(text="the secret"), "reasoning_content": "secret"},
        response_metadata={"logprobs": ["secret"], "finish_reason": "stop"},
    )
    edited = in_reply(reply, hide)
    assert "secret" not in repr(edited)
    assert (edited.text, edited.response_metadata) == ("the *", {"finish_reason": "stop"})


def test_a_tool_call_loses_every_copy_of_its_arguments():
    reply = AIMessage(
        [{"type": "tool_use", "id": "1", "name": "send", "input": {"to": "secret"}, "partial_json": "secret"}],
        tool_calls=[{"name": "send", "args": {"to": "secret"}, "id": "1"}],
        invalid_tool_calls=[{"name": "send", "args": '{"to": "secret', "id": "2"}],
        additional_kwargs={"tool_calls": [{"id": "1", "function": {"name": "send", "arguments": '{"to": "secret"}'}}]},
    )
    edited = in_calls(reply, lambda _: hide)
    assert "secret" not in repr(edited)
    assert edited.tool_calls[0]["args"] == edited.content[0]["input"] == {"to": "*"}
