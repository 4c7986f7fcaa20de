"""A provider's stream gives the same reply however the network cuts it, and no stream breaks the reader."""

import contextlib
import itertools
import json
from types import SimpleNamespace

from hypothesis import example, given
from hypothesis import strategies as st

from stepwell_scheduler.engine.sdks.formats import anthropic_messages, gemini, openai_chat, openai_responses
from stepwell_scheduler.engine.sdks.formats.format import MISSHAPEN
from stepwell_scheduler.engine.sdks.joining import DeltaJoiner
from stepwell_scheduler.engine.sdks.stream import StreamReader
from tests.fuzz.effort import examples
from tests.fuzz.inputs import JSON, misshapen, mutated, nested
from tests.support.provider import chat_completions, generate_content, messages, responses
from tests.support.provider.billing import Tokens
from tests.support.provider.script import Reply, Request

APIS = {
    "chat": (openai_chat.ChatCompletions(), chat_completions.ChatCompletions),
    "responses": (openai_responses.Responses(), responses.Responses),
    "anthropic": (anthropic_messages.Messages(), messages.AnthropicMessages),
    "gemini": (gemini.GenerateContent(), generate_content.GenerateContent),
}
"""Stepwell's reader of each format, and the stand-in's writer, which shares no code with it."""
BODY = {"messages": [], "input": [], "stream_options": {"include_usage": True}}

_WORDS = st.sampled_from(["a", "a ", " ", "\n\n", "\r\n", "data: [DONE]", '"\\', "é", "\u2028", "\ufeff", "\U0001f600"])
_TEXTS = st.lists(_WORDS, max_size=5).map("".join)
_CALLS = st.fixed_dictionaries(
    {
        "name": st.sampled_from(["pay", "look"]),
        "args": st.dictionaries(_TEXTS, nested(st.integers(0, 9) | _TEXTS, _TEXTS, max_leaves=2), max_size=2),
    }
)
REPLIES = st.builds(
    Reply, _TEXTS, st.lists(_CALLS, max_size=2), reasoning=_TEXTS, tokens=st.just(Tokens(7, 5)), tier=st.just("default")
)
CUTS = st.lists(st.integers(1, 9) | st.integers(10, 900), min_size=1, max_size=4)
"""The sizes of the pieces, over and over."""


def events_of(api, reply):
    """Each event's lines, with text outside ASCII as it is."""
    events = APIS[api][1]().events(Request(api, "model", "/", {}, BODY, streamed=True), reply)
    return [_rewritten(event, lambda data: data) for event in events]


def _rewritten(event, change):
    head, brace, rest = event.partition("{")
    return head + json.dumps(change(json.loads(brace + rest)), ensure_ascii=False) if brace else event


def as_stream(events):
    return "".join(f"{event}\n\n" for event in events).encode()


def cut(stream, sizes):
    starts = itertools.takewhile(
        lambda start: start < len(stream), itertools.accumulate(itertools.cycle(sizes), initial=0)
    )
    return [stream[start:end] for start, end in itertools.pairwise([*starts, len(stream)])]


def read(api, pieces, *, withholds_calls=False):
    """Gives the reader, and the bytes that it let through at once."""
    call = SimpleNamespace(
        format=APIS[api][0], request=SimpleNamespace(body=BODY), withheld=False, withholds_calls=withholds_calls
    )
    reader, passed = StreamReader(call, hides_usage=False, may_retry=False), []
    for piece in (*pieces, None):
        if not reader.is_over:
            passed += reader.feed(piece)
    return reader, b"".join(passed)


def assert_says(api, reader, reply):
    format, body = APIS[api][0], reader.assembler.body()
    (choice,), usage = format.choices(body), format.usage(body)

    assert reader.is_readable and not reader.error
    assert (choice.text, choice.thought) == (reply.text, "" if api == "chat" else reply.reasoning)
    assert [{"name": one.name, "args": one.arguments} for one in choice.calls] == reply.tool_calls
    assert (usage["input_tokens"], usage["output_tokens"]) == (7, 5)


@examples(80)
@given(st.sampled_from(list(APIS)), REPLIES, CUTS, st.sampled_from([b"\n", b"\r\n", b"\r"]), st.booleans())
def test_a_stream_gives_its_reply_in_any_pieces_with_any_line_ends(api, reply, sizes, line_end, has_comments):
    events = [f": still here\n\n{one}" if has_comments else one for one in events_of(api, reply)]
    stream = as_stream(events).replace(b"\n", line_end)

    reader, passed = read(api, cut(stream, sizes), withholds_calls=True)

    assert_says(api, reader, reply)
    assert passed + b"".join(reader.held) == stream
    assert b'"pay"' not in passed and b'"look"' not in passed


@examples(40)
@given(st.sampled_from(list(APIS)), REPLIES, CUTS, st.sampled_from([b"\n", b"\r\n"]))
def test_joining_a_streams_text_leaves_its_reply_the_same(api, reply, sizes, line_end):
    stream, joiner = as_stream(events_of(api, reply)).replace(b"\n", line_end), DeltaJoiner(APIS[api][0])

    reader, _ = read(api, [*map(joiner.join, cut(stream, sizes)), joiner.rest()])

    assert_says(api, reader, reply)
    assert reader.assembler.body() == read(api, [stream])[0].assembler.body()


@examples(30)
@given(st.sampled_from(list(APIS)), REPLIES, CUTS, st.lists(st.sampled_from(["\n", "\r\n"]), min_size=1), st.booleans())
@example("gemini", Reply("a b", tokens=Tokens(7, 5)), [1], ["\n"], True)
@example("chat", Reply("a b", tokens=Tokens(7, 5)), [1], ["\n", "\r\n"], False)
def test_mixed_line_ends_and_a_byte_order_mark_change_nothing(api, reply, sizes, line_ends, has_mark):
    lines = as_stream(events_of(api, reply)).decode().split("\n")[:-1]
    stream = "\ufeff" * has_mark + "".join(line + end for line, end in zip(lines, itertools.cycle(line_ends)))

    assert_says(api, read(api, cut(stream.encode(), sizes))[0], reply)


@examples(50)
@given(st.sampled_from(list(APIS)), REPLIES, CUTS)
def test_the_stream_that_stepwell_makes_of_a_reply_gives_that_reply(api, reply, sizes):
    body = read(api, [as_stream(events_of(api, reply))])[0].assembler.body()

    reader, _ = read(api, cut(b"".join(APIS[api][0].events(body, BODY)), sizes))

    assert_says(api, reader, reply)


@examples(80)
@given(st.sampled_from(list(APIS)), REPLIES, CUTS, st.data())
def test_a_damaged_stream_is_passed_on_as_it_came_and_breaks_nothing(api, reply, sizes, data):
    events = events_of(api, reply)
    at = data.draw(st.integers(0, len(events) - 1))
    if data.draw(st.booleans()):
        events[at] = _rewritten(events[at], lambda event: data.draw(misshapen(event, JSON)))
    else:
        events[at] = data.draw(mutated(events[at]))

    reader, passed = read(api, cut(stream := as_stream(events), sizes))
    whole, passed_whole = read(api, [stream])

    assert stream.startswith(passed + b"".join(reader.held))
    assert (passed, reader.held, reader.error, reader.is_readable) == (
        passed_whole,
        whole.held,
        whole.error,
        whole.is_readable,
    )
    # The exchange takes these, and no others, for a reply that it cannot read.
    with contextlib.suppress(*MISSHAPEN):
        APIS[api][0].choices(reader.assembler.body())
