"""Each search finds what a plain model of its filter does, and refuses a malformed one as the caller's mistake."""

import json
import operator
import random

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from tests.fuzz.conftest import post
from tests.fuzz.effort import examples
from tests.fuzz.inputs import JSON, misshapen, nested

_SCALARS = [None, True, False, 0, 1, 1.0, 1.5, -0.0, 2**53, 2**53 + 1, 1e22, "", "1", "a", "A", "é", "\0", '"%_\\']
_LONG = list(range(70))
"""It has too many parts for the index."""
_KEYS = st.sampled_from("ab")
_VALUES = nested(st.sampled_from(_SCALARS), _KEYS, max_leaves=3)


def _value(choose, depth=0):
    kind = choose.randrange(4 if depth < 2 else 2)
    if kind == 2:
        return [_value(choose, depth + 1) for _ in range(choose.randrange(3))]
    if kind == 3:
        return {key: _value(choose, depth + 1) for key in choose.sample("ab", choose.randrange(3))}
    return choose.choice(_SCALARS)


_choose = random.Random(1)
DOCUMENTS = [{"a": _value(_choose), "b": _value(_choose)} for _ in range(20)]
DOCUMENTS += [{"a": _LONG}, {"a": "a" * 5000, "b": 1}, {"b": True}, {"a": None}]


@st.composite
def part_of(draw, value):
    """Mostly what the value holds, so that searches find something."""
    if draw(st.integers(0, 5)) == 5:
        return draw(_VALUES)
    if isinstance(value, dict):
        return {key: draw(part_of(one)) for key, one in value.items() if draw(st.booleans())}
    if isinstance(value, list) and value:
        return [draw(part_of(one)) for one in draw(st.lists(st.sampled_from(value), max_size=2))]
    return value


FILTERS = st.sampled_from(DOCUMENTS).flatmap(part_of).filter(lambda wanted: isinstance(wanted, dict))


def holds(whole, part):
    """PostgreSQL's `@>` on jsonb, which is what LangGraph's server applies."""
    match whole, part:
        case dict(), dict():
            return all(key in whole and holds(whole[key], part[key]) for key in part)
        case list(), list():
            return all(any(holds(item, one) for item in whole) for one in part)
        case (bool(), _) | (_, bool()):
            return whole is part
    return whole == part


@pytest.fixture(scope="module")
def made(http):
    """For each kind of thing, the id of the one that has each of the documents as its metadata."""
    yearly = {"assistant_id": "keep", "schedule": "0 0 1 1 *", "enabled": False}
    ids = {
        "threads": [post(http, "/threads", metadata=one)["thread_id"] for one in DOCUMENTS],
        "assistants": [post(http, "/assistants", graph_id="chat", metadata=one)["assistant_id"] for one in DOCUMENTS],
        "runs/crons": [post(http, "/runs/crons", metadata=one, **yearly)["cron_id"] for one in DOCUMENTS],
    }
    for number, thread in enumerate(ids["threads"]):
        post(http, f"/threads/{thread}/runs/wait", assistant_id="keep", input=DOCUMENTS[-1 - number])
        item = {"namespace": ["notes"], "key": f"{number:02}", "value": DOCUMENTS[number]}
        http.put("/store/items", json=item).raise_for_status()
    return ids


_WINDOWS = st.fixed_dictionaries({"limit": st.sampled_from([100, 1, 3]), "offset": st.integers(0, 2)})


def assert_finds(http, kind, expected, window, **filters):
    field = f"{kind.removeprefix('runs/')[:-1]}_id"

    found = post(http, f"/{kind}/search", sort_by=field, sort_order="asc", select=[field], **window, **filters)

    assert [one[field] for one in found] == sorted(expected)[window["offset"] :][: window["limit"]]
    assert post(http, f"/{kind}/count", **filters) == len(expected)


@examples(30)
@given(FILTERS, FILTERS | st.just({}), st.booleans(), _WINDOWS)
def test_threads_are_found_by_their_metadata_and_their_values(http, made, one, other, swaps, window):
    metadata, values = (other, one) if swaps else (one, other)
    threads = zip(made["threads"], DOCUMENTS, reversed(DOCUMENTS), strict=True)
    expected = [id for id, its, state in threads if holds(its, metadata) and holds(state, values)]

    assert_finds(http, "threads", expected, window, metadata=metadata, values=values)


@pytest.mark.parametrize("kind", ["assistants", "runs/crons"])
@examples(20)
@given(FILTERS.filter(bool), _WINDOWS)
def test_assistants_and_crons_are_found_by_their_metadata(http, made, kind, metadata, window):
    expected = [id for id, its in zip(made[kind], DOCUMENTS, strict=True) if holds(its, metadata)]

    assert_finds(http, kind, expected, window, metadata=metadata)


_ORDERINGS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}
_CONDITIONS = st.dictionaries(
    st.sampled_from(["$eq", "$ne", *_ORDERINGS]), st.sampled_from(_SCALARS), min_size=1, max_size=2
)


def passes(found, wanted):
    """The rules of LangGraph's InMemoryStore, with texts in order too."""
    if isinstance(wanted, dict) and any(key.startswith("$") for key in wanted):
        return all(compares(found, name, operand) for name, operand in wanted.items())
    if isinstance(wanted, dict):
        return isinstance(found, dict) and all(passes(found.get(key), one) for key, one in wanted.items())
    if isinstance(wanted, list):
        return isinstance(found, list) and len(found) == len(wanted) and all(map(passes, found, wanted))
    return found == wanted


def compares(found, name, operand):
    if name not in _ORDERINGS:
        return (found == operand) == (name == "$eq")
    numbers = [1 if one == "1" else one for one in (found, operand)]
    if all(isinstance(one, int | float) for one in numbers):
        return _ORDERINGS[name](*numbers)
    return isinstance(found, str) and isinstance(operand, str) and _ORDERINGS[name](found, operand)


@examples(30)
@given(FILTERS | st.dictionaries(_KEYS, _CONDITIONS, min_size=1), _WINDOWS)
def test_the_stores_items_are_found_by_their_values(http, made, wanted, window):
    expected = [number for number, value in enumerate(DOCUMENTS) if passes(value, wanted)]

    found = post(http, "/store/items/search", namespace_prefix=["notes"], filter=wanted, **window)["items"]

    assert [int(one["key"]) for one in found] == expected[window["offset"] :][: window["limit"]]


@examples(5)
@given(st.sampled_from([(key, value) for one in DOCUMENTS for key, value in one.items() if value in _SCALARS]))
@example(("b", 1))
def test_each_of_the_stores_operators_decides_at_a_value_that_an_item_has(http, made, field):
    for name in ("$eq", "$ne", *_ORDERINGS):
        wanted = {field[0]: {name: field[1]}}

        found = post(http, "/store/items/search", filter=wanted, limit=100)["items"]

        assert [one["value"] for one in found] == [value for value in DOCUMENTS if passes(value, wanted)]


_PAGE = {"limit": 2, "offset": 1, "sort_by": "created_at", "sort_order": "asc", "select": ["metadata"]}
_METADATA = {"metadata": {"a": [1], "assistant_id": "keep", "graph_id": "keep"}}
SEARCHES = {
    "/threads/search": _PAGE | _METADATA | {"values": {"a": 1}, "ids": ["x"], "extract": {"x": "values.a[0]"}},
    "/threads/count": _METADATA | {"values": {"messages": [{"a": 1}]}, "status": "idle"},
    "/assistants/search": _PAGE | _METADATA | {"graph_id": "keep", "name": "x"},
    "/runs/crons/search": _PAGE | _METADATA | {"assistant_id": "keep", "thread_id": "x", "enabled": False},
    "/store/items/search": {"namespace_prefix": ["notes"], "filter": {"a": {"$gt": 1}, "b": [1]}, "offset": 0},
    "/store/namespaces": {"prefix": ["*"], "suffix": ["notes"], "max_depth": 1, "limit": 2, "offset": 0},
}


@examples(100)
@given(st.sampled_from(list(SEARCHES)), st.data())
def test_a_search_of_any_shape_is_answered_or_refused_as_the_callers_mistake(http, made, path, data):
    answer = http.post(path, content=json.dumps(data.draw(misshapen(SEARCHES[path], JSON | st.just("\ud83d")))))

    assert answer.is_success or (answer.status_code in (404, 413, 422) and answer.json()["code"]), answer.text
