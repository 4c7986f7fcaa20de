"""The frames of HTTP streams, and the ids by which a client comes back to one."""

import json
import re

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from langgraph_sdk.sse import SSEDecoder, iter_lines_raw

from stepwell_scheduler.app.thread_segments import Position
from stepwell_scheduler.http_api import thread_stream
from stepwell_scheduler.http_api.following import as_event
from stepwell_scheduler.http_api.frames import START
from tests.fuzz.conftest import post, say
from tests.fuzz.effort import examples
from tests.fuzz.inputs import TEXTS, forged, mutated, nested

MODES = ["values", "updates", "messages-tuple", "tasks"]


def frames_in(data):
    """As LangGraph's SDK reads them."""
    decoder = SSEDecoder()
    frames = (
        decoder.decode(line=bytes(line).rstrip(b"\n")) for line in iter_lines_raw(httpx.Response(200, content=data))
    )
    return [frame for frame in frames if frame and frame.event]


@examples(40)
@given(st.lists(st.tuples(TEXTS, nested(st.none() | st.integers(0, 9) | TEXTS, TEXTS)), max_size=3))
def test_no_text_in_a_nodes_name_or_its_data_breaks_a_frame(events):
    stream = b"".join(as_event(f"updates|{node}", data, f"{at}-5-0") for at, (node, data) in enumerate(events))

    frames = frames_in(stream)

    assert [(one.id, one.data) for one in frames] == [(f"{at}-5-0", data) for at, (_, data) in enumerate(events)]
    assert [one.event.split() for one in frames] == [f"updates|{node}".split() for node, _ in events]


_PLACES = st.tuples(st.integers(0, 10**15 - 1), st.integers(0, 14), st.integers(0, 10**9 - 1))
_UUIDS = st.just("") | st.uuids().map(str)


@examples(30)
@given(st.builds(Position, st.integers(0, 2**45), _UUIDS, st.integers(0, 2**24)), st.just(START) | _PLACES, _UUIDS)
def test_a_threads_cursor_reads_back_as_itself(position, place, checkpoint_id):
    cursor = thread_stream._Cursor(position, place, checkpoint_id)

    assert thread_stream._read_cursor(str(cursor)) == cursor


@pytest.fixture(scope="module")
def run(http):
    thread = post(http, "/threads")["thread_id"]
    asked = {"assistant_id": "chat", "input": say("hi"), "stream_mode": MODES}
    return http.post(f"/threads/{thread}/runs/stream", json=asked).raise_for_status().headers["content-location"]


def joined(http, run, modes, last):
    answer = http.get(f"{run}/stream", params={"stream_mode": modes}, headers={"last-event-id": last})
    return frames_in(answer.raise_for_status().content)


def as_header(text):
    """What of a text HTTP can carry."""
    return re.sub(rb"[\0-\x1f\x7f]", b"", text.encode()).strip()


@examples(15)
@given(st.lists(st.sampled_from(MODES), min_size=1, unique=True), st.integers(0, 99))
def test_a_run_is_rejoined_just_after_any_of_its_events(http, run, modes, place):
    whole = joined(http, run, modes, "0")
    place %= len(whole)

    assert joined(http, run, modes, whole[place].id) == whole[place + 1 :]


@examples(30)
@given(mutated("3-5-0") | _PLACES.map(lambda place: "{}-{}-{}".format(*place)))
def test_any_other_id_gives_the_end_of_the_runs_stream_or_a_gap(http, run, last):
    whole = joined(http, run, MODES, "0")

    rest = joined(http, run, MODES, as_header(last))

    assert rest == whole[len(whole) - len(rest) :] or "gap" in [one.event for one in rest]


@examples(20)
@given(
    mutated(f"1700000000000_{'0' * 8}-0000-4000-8000-{'0' * 12}_1_3-5-0_a")
    | st.from_regex(thread_stream._ID, fullmatch=True)
)
def test_a_threads_stream_opens_from_any_id(http, run, last):
    path, headers = f"{run.partition('/runs/')[0]}/stream", {"last-event-id": as_header(last)}

    with http.stream("GET", path, params={"stream_modes": "run_modes,state_update"}, headers=headers) as answer:
        assert answer.status_code == 200


@pytest.fixture(scope="module")
def mcp_event_id(http):
    params = {"name": "chat", "arguments": {"message": "hi"}, "_meta": {"progressToken": 1}}
    headers = {"accept": "application/json, text/event-stream", "mcp-protocol-version": "2025-11-25"}
    stream = http.post(
        "/mcp", json={"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}, headers=headers
    )
    return re.findall(r"^id: (\S+)", stream.raise_for_status().text, re.MULTILINE)[-1]


@examples(30)
@given(st.data())
def test_a_forged_id_of_mcp_is_refused_or_gives_the_calls_result(http, mcp_event_id, data):
    answer = http.get("/mcp", headers={"last-event-id": as_header(data.draw(forged(mcp_event_id))) or b"-"})

    if answer.is_success:
        assert "one two three" in json.dumps(json.loads(re.findall(r"^data: (.+)", answer.text, re.MULTILINE)[-1]))
    else:
        assert answer.status_code in (400, 404, 422), answer.text
