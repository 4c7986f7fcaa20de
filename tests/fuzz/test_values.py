"""What a checkpoint or a journal stores comes back as it was, down to its types."""

import dataclasses
import enum
from collections import Counter, OrderedDict, defaultdict, deque
from datetime import UTC, timedelta, timezone
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

from hypothesis import example, given
from hypothesis import strategies as st
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langgraph.types import Send
from pydantic import BaseModel

from stepwell_scheduler.calls import exact
from stepwell_scheduler.storage.values import SERDE, ValueTree
from tests.fuzz.effort import examples
from tests.fuzz.inputs import nested


@dataclasses.dataclass
class Order:
    item: Any


class Point(NamedTuple):
    x: Any


class Invoice(BaseModel):
    total: Any


class Colour(enum.Enum):
    RED = 1


def spelled(value):
    """Tells apart what `==` does not, such as 1 and True, and finds a NaN equal to itself."""
    if isinstance(value, dict):
        parts = [getattr(value, "default_factory", None), *map(spelled, value.items())]
    elif isinstance(value, list | tuple | deque):
        parts = [getattr(value, "maxlen", None), *map(spelled, value)]
    elif isinstance(value, set | frozenset):
        parts = sorted(repr(spelled(one)) for one in value)
    elif isinstance(value, BaseModel | Order):
        parts = [spelled(one) for one in sorted(vars(value).items())]
    elif isinstance(value, Send):
        parts = [value.node, spelled(value.arg)]
    else:
        parts = repr(value)
    return type(value), parts


def read_elsewhere(tree, ref):
    """Decode as another scheduler would, which has only the nodes that were committed."""
    reader = ValueTree()
    for node in tree.unsent:
        reader.learn(*node)
    return reader.decode(ref)


_NAMES = st.sampled_from(["a", "b", "", "messages", "__stepwell__", "parts", "lc", "type"])
_PLAIN = st.none() | st.booleans() | st.integers(-(2**63), 2**64 - 1) | st.floats() | st.text(max_size=5) | st.binary()
_LONG = st.builds(lambda text, times: text * times, st.text(min_size=1, max_size=3), st.sampled_from([600, 70_000]))
_ZONES = st.sampled_from([None, UTC, timezone(timedelta(hours=-3), "West"), ZoneInfo("Europe/Paris")])
_HASHABLE = st.one_of(
    _PLAIN,
    _NAMES,
    st.sampled_from([2**64, -(2**63) - 1, 10**400, "\ud83d", "\ud83d\ude00", Colour.RED, (), (1, "a")]),
    st.datetimes(timezones=_ZONES),
    st.dates() | st.times() | st.timedeltas() | st.uuids() | st.decimals(allow_nan=False) | st.ip_addresses(),
)


def _containers(inner):
    lists, dicts = st.lists(inner, max_size=3), st.dictionaries(_NAMES | _HASHABLE, inner, max_size=3)
    return st.one_of(
        lists,
        dicts,
        st.builds(lambda kind, items: kind(items), st.sampled_from([tuple, deque, lambda one: deque(one, 5)]), lists),
        st.builds(lambda kind, items: kind(items), st.sampled_from([OrderedDict, Counter, _with_default]), dicts),
        st.sets(_HASHABLE, max_size=3) | st.frozensets(_HASHABLE, max_size=3),
        st.builds(lambda kind, one: kind(one), st.sampled_from([Order, Point, lambda one: Send("node", one)]), inner),
        st.builds(Invoice, total=inner),
        st.builds(ToolMessage, st.just("done"), tool_call_id=st.just("1"), artifact=inner),
    )


def _with_default(items):
    return defaultdict(list, items)


@examples(100)
@given(st.recursive(_HASHABLE, _containers, max_leaves=6))
def test_a_tools_result_is_replayed_exactly(value):
    ref = (tree := ValueTree()).encode(exact.encode(value))

    assert spelled(exact.decode(read_elsewhere(tree, ref))) == spelled(value)


_MESSAGES = st.builds(
    lambda kind, content, id, more: kind(content, id=id, additional_kwargs=more),
    st.sampled_from([AIMessage, HumanMessage]),
    st.text(max_size=5) | _LONG,
    st.sampled_from([None, "1", "2"]),
    st.dictionaries(_NAMES, _PLAIN, max_size=2),
)
_STATES = nested(
    _PLAIN | _LONG | _MESSAGES | st.builds(Send, st.just("node"), _MESSAGES) | st.tuples(_PLAIN),
    _NAMES | st.integers(0, 1),
)


@examples(80)
@given(st.lists(_STATES, min_size=1, max_size=3))
def test_the_value_tree_gives_back_what_langgraphs_serialiser_does(states):
    tree = ValueTree()
    refs = [tree.encode(state) for state in states]

    for state, ref in zip(states, refs, strict=True):
        expected = spelled(SERDE.loads_typed(SERDE.dumps_typed(state)))
        assert spelled(read_elsewhere(tree, ref)) == spelled(tree.decode(ref)) == expected


_EDITS = {
    "append": lambda messages, at, value: messages.append(AIMessage(repr(value), id=f"new {len(messages)}")),
    "remove": lambda messages, at, value: len(messages) > 1 and messages.pop(at),
    "reverse": lambda messages, at, value: messages.reverse(),
    "rewrite": lambda messages, at, value: setattr(messages[at], "content", repr(value)),
    "mark": lambda messages, at, value: messages[at].additional_kwargs.update(mark=value),
    "collect": lambda messages, at, value: messages[at].response_metadata.setdefault("seen", []).append(value),
}
_MARKS = st.sampled_from([None, "", "a", b"a", 0, 1, 2, False, True, 1.0, 2.0])


@examples(40)
@given(st.sampled_from([1, 3, 40]), st.lists(st.tuples(st.sampled_from(list(_EDITS)), st.integers(-1, 0), _MARKS)))
@example(1, [("mark", 0, 1), ("mark", 0, True), ("mark", 0, 1.0)])
@example(40, [("mark", 0, False), ("mark", 0, 0)])
def test_each_checkpoint_keeps_a_conversation_as_it_was_though_nodes_edit_it_in_place(length, edits):
    tree, messages = ValueTree(), [AIMessage(f"reply {number}", id=str(number)) for number in range(length)]
    history = {}
    for name, at, value in edits:
        _EDITS[name](messages, at, value)
        history[len(history), tree.encode(messages)] = spelled(messages)

    for (_, ref), expected in history.items():
        assert spelled(read_elsewhere(tree, ref)) == spelled(tree.decode(ref)) == expected
