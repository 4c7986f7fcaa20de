"""Text and data to and from a graph, as MCP and A2A both exchange them."""

import json

import pytest

from stepwell.errors import InvalidArgument
from stepwell.v1.run_pb2 import Run
from stepwell_scheduler.app.conversation.profiles import Profile
from stepwell_scheduler.app.conversation.questions import Question, as_resume
from stepwell_scheduler.app.conversation.replies import reply_of

TOPIC = {"type": "object", "properties": {"topic": {"type": "string"}, "lines": {"type": "integer"}}}
A, B = "a" * 32, "b" * 32
ASKS = {"type": "ai", "content": "Let me check."}


def told(text):
    return {"type": "tool", "content": text}


@pytest.mark.parametrize(
    ("schema", "text", "data", "input"),
    [
        ({"type": "string"}, "5", None, "5"),
        (TOPIC | {"required": ["topic"]}, "tea", {"lines": 2}, {"lines": 2, "topic": "tea"}),
        (TOPIC, '{"topic": "tea"}', None, {"topic": "tea"}),
        ({"type": "array"}, None, [1], [1]),
    ],
)
def test_text_goes_where_a_graph_has_room_for_it(schema, text, data, input):
    assert Profile("poet", "", "1", is_chat=False, input_schema=schema).as_input(text, data) == input


def test_text_that_could_go_anywhere_is_refused():
    with pytest.raises(InvalidArgument, match="with the keys: topic, lines"):
        Profile("poet", "", "1", is_chat=False, input_schema=TOPIC).as_input("tea")


@pytest.mark.parametrize(
    ("output", "text", "data"),
    [
        ({"messages": [{"type": "ai", "content": "old"}, {"type": "human", "content": "new"}]}, "", None),
        ({"messages": [["assistant", "hi"]], "count": 1}, "hi", {"count": 1}),
        (
            {"type": "ai", "content": [{"type": "thinking", "thinking": "hm"}, {"type": "text", "text": "hi"}]},
            "hi",
            None,
        ),
        ({"messages": [ASKS, told("old"), ASKS, told("in Leeds"), told("by noon")]}, "in Leeds\nby noon", None),
        ({"messages": [ASKS, told("Returning it")], "structured_response": [7]}, "", {"structured_response": [7]}),
        ({"messages": [ASKS, told("in Leeds"), {"type": "ai", "content": "It is near."}]}, "It is near.", None),
        ({"type": "poem", "content": "roses"}, "", {"type": "poem", "content": "roses"}),
        ([{"type": "poem", "content": "roses"}], "", [{"type": "poem", "content": "roses"}]),
        (0, "", 0),
    ],
)
def test_a_reply_is_this_turns_answer_and_the_rest_of_the_output(output, text, data):
    assert reply_of(Run(output_json=json.dumps(output)))[:2] == (text, data)


def test_several_questions_take_their_answers_by_id():
    review = {"action_requests": [{"name": "pay"}] * 2}
    questions = [
        Question(A, "approval", "", review, may_answer=True),
        Question(B, "interrupt", "", "?", may_answer=True),
    ]

    assert as_resume(questions, {A: "No.", B: "No."}) == {A: {"decisions": [{"type": "reject"}] * 2}, B: "No."}
    with pytest.raises(InvalidArgument, match="answer them by id"):
        as_resume(questions, "yes")
    with pytest.raises(InvalidArgument, match='answer "approve" or "reject"'):
        as_resume(questions, {A: "yes, but later"})
