import json
from datetime import date, timedelta

from hypothesis import given
from hypothesis import strategies as st
from markupsafe import Markup

from stepwell.v1.trace_pb2 import GetTraceResponse
from stepwell_observer.console import json_text, messages
from stepwell_observer.console.axis import Axis
from stepwell_observer.console.chart import Chart
from stepwell_observer.console.waterfall import Waterfall

KEYS = st.sampled_from(["type", "role", "content", "text", "tool_calls", "name", "args", "function"]) | st.text()
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | KEYS,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(KEYS, inner, max_size=4),
    max_leaves=12,
)


def test_a_night_of_waiting_leaves_the_steps_their_room():
    axis = Axis(0, 36_010, [(5, 36_005)])

    (_, before), (left, after) = axis.span(0, 5), axis.span(36_005, 36_010)
    assert before == after > 40
    assert round(left + after) == 100
    assert axis.folds == [axis.span(5, 36_005)]
    assert axis.ticks[-1] == (100, 36_010)


def test_a_short_wait_is_to_scale_and_a_wrong_clock_stays_on_the_axis():
    axis = Axis(0, 100, [(10, 20)])

    assert (axis.folds, axis.span(10, 20), axis.span(-5, 500)) == ([], (10, 10), (0, 100))


def test_a_step_whose_holder_is_not_in_the_trace_still_has_a_row():
    trace = GetTraceResponse(steps=[{"id": "inner", "parent_step_id": "lost"}], decisions=[{"step_id": "refused"}])

    rows = Waterfall({"": trace}).rows
    assert [(row.depth, row.id, bool(row.decision)) for row in rows[1:]] == [(1, "inner", False), (1, "", True)]


def test_columns_stack_under_a_round_top():
    today = date(2030, 1, 2)
    chart = Chart([(today - timedelta(days=1), {}), (today, {0: 450, 1: 150})], smallest_step=1)

    assert [value for _, value in chart.lines] == [0, 200, 400, 600]
    assert [(block.y, block.height) for block in chart.blocks] == [(25, 75), (0, 25)]


@given(VALUES)
def test_laid_out_json_means_the_same(value):
    text = json.dumps(value, ensure_ascii=False)
    shown = json_text.highlight(text)
    for kind in ("key", "string", "literal"):
        shown = shown.replace(Markup(f'<span class="{kind}">'), "")
    shown = shown.replace(Markup("</span>"), "")

    assert "<" not in shown
    assert json.loads(shown.unescape()) == json.loads(json_text.indent(text)) == value


def test_json_keeps_its_numbers_and_shows_what_has_no_shape():
    assert json_text.indent('[1.10,12345678901234567890,"é\u202e"]').split() == [
        *("[", "1.10,", "12345678901234567890,", '"é\\u202e"', "]")
    ]


@given(VALUES, VALUES)
def test_a_message_of_any_shape_is_read_as_text(content, calls):
    message = messages.read({"type": "ai", "content": content, "tool_calls": calls})

    assert all(isinstance(text, str) for part in message.parts for text in (part.name, part.text))


def test_a_reply_to_an_earlier_question_is_not_taken_for_the_answer():
    said = [{"type": role, "content": text} for role, text in [("human", "a"), ("ai", "b"), ("human", "c")]]

    assert [message.text for message in messages.last_exchange(said)] == ["c"]
    assert [message.text for message in messages.last_exchange(said[:2])] == ["a", "b"]
