"""The index finds exactly the sessions that a filter's definition does."""

import asyncio
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stepwell._wire import search
from stepwell._wire.search import Document
from stepwell.errors import InvalidArgument
from stepwell.v1.session_pb2 import Attribute
from stepwell_state import session_search
from tests.archive.sessions import turn

_SCALARS = st.sampled_from([None, True, False, 0, 1, 1.0, 1.5, "", "1", "a"])
_KEYS = st.sampled_from(["a", "b", "opaque"])
_VALUES = st.recursive(
    _SCALARS, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(_KEYS, inner, max_size=2), max_leaves=4
)
_DOCUMENTS = st.dictionaries(_KEYS, _VALUES, max_size=2)


@given(st.lists(_DOCUMENTS, min_size=12, max_size=12))
def test_terms_decide_as_the_definition_does_or_say_that_they_cannot(documents):
    for document in documents:
        terms = search.terms_of("t", Document.VALUES, document)
        for wanted in documents:
            conditions = search.conditions_of("t", Document.VALUES, wanted)
            is_sure = all(one.terms and one.terms <= terms for one in conditions)
            may_match = all((one.terms and one.terms <= terms) or one.opaque & terms for one in conditions)

            assert is_sure <= search.contains(document, wanted) <= may_match


async def ids(state, **fields):
    found, token = [], ""
    while True:
        page = await state.find_sessions(page_size=2, page_token=token, **fields)
        found += [one.id for one in page.sessions]
        if not (token := page.next_page_token):
            assert (await state.find_sessions(count=True, **fields)).count == len(found)
            return "".join(found)


@pytest.mark.parametrize("few", [1, 1000])
async def test_sessions_are_found_by_each_facet_in_each_order_live_or_archived(state, mover, monkeypatch, few):
    monkeypatch.setattr(session_search, "_FEW", few)
    attributes = {
        "c": {"plan": "gold", "tags": [1, "x"]},
        "a": {"plan": "gold", "n": {"m": 2.0}},
        "d": {},
        "b": {"plan": "\0"},
    }
    for name, values in attributes.items():
        await state.set_attributes(name, **{key: Attribute(value_json=json.dumps(one)) for key, one in values.items()})
    await turn(state, "b", end="FAILED ERROR")
    await state.release(await state.running("a", user="bo"), "PAUSED INTERRUPT")
    await turn(state, "c")
    await state.running("c", tenant="other")
    await mover.move_out()
    gold, third = '{"plan": "gold"}', (await state.session("d")).create_time

    for filters, expected in [
        ({}, "bdac"),
        ({"attributes_json": gold}, "ac"),
        ({"attributes_json": gold, "user_id": "bo"}, "a"),
        ({"attributes_json": gold, "order": "SESSION_ORDER_UPDATE_TIME"}, "ca"),
        ({"attributes_json": '{"plan": "\\u0000"}'}, "b"),
        ({"attributes_json": '{"tags": ["x"], "graph_id": "support"}'}, "c"),
        ({"attributes_json": '{"n": {"m": 2}}'}, "a"),
        ({"attributes_json": '{"tags": [true]}'}, ""),
        ({"agent": "support"}, "bac"),
        ({"tool": "pay"}, "bc"),
        ({"status": "SESSION_STATUS_IDLE"}, "dc"),
        ({"since_time": third}, "bd"),
        ({"until_time": third, "session_ids": ["a", "b", "z"]}, "a"),
        ({"order": "SESSION_ORDER_ID"}, "dcba"),
        ({"order": "SESSION_ORDER_UPDATE_TIME"}, "cabd"),
        ({"order": "SESSION_ORDER_STATUS"}, "adcb"),
    ]:
        assert await ids(state, **filters) == expected, filters
        assert await ids(state, ascending=True, **filters) == expected[::-1], filters

    await state.set_attributes("c", plan=Attribute(value_json='[{"too": "deep"}]'))
    found = await state.find_sessions(attributes_json=gold)
    assert ([one.id for one in found.sessions], found.unsure_ids, found.all_sure) == (["a", "c"], ["c"], False)
    assert [await ids(state, attributes_json=gold, only=f"CERTAINTY_{one}") for one in ("SURE", "UNSURE")] == ["a", "c"]


@pytest.mark.parametrize("text", ["[]", "{", json.dumps({"a": list(range(200))})])
async def test_a_bad_filter_is_refused(state, text):
    with pytest.raises(InvalidArgument, match="filter"):
        await state.find_sessions(values_json=text)


async def test_searches_that_wait_together_share_a_pass_however_busy_the_sessions_are(state, mover, monkeypatch):
    sql, passes = mover.archive.sql, []
    write = sql.write

    async def write_and_change_again(work):
        passes.append(written := await write(work))
        await turn(state, "busy")
        return written

    monkeypatch.setattr(sql, "write", write_and_change_again)
    await turn(state, "busy")
    await asyncio.gather(*(mover.indexer.catch_up() for _ in range(30)))

    assert len(passes) < 10
