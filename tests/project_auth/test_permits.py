import pytest
from hypothesis import given
from hypothesis import strategies as st

from stepwell._wire import search
from stepwell._wire.search import Document
from stepwell_scheduler.app.permits import Permit, check_filter

_VALUES = st.sampled_from(["a", "b", 1, True, None, [], ["a"], ["a", "b"], [["a"]]])
_KEYS = st.sampled_from(["owner", "members"])
_CONDITIONS = _VALUES | st.dictionaries(st.sampled_from(["$eq", "$contains"]), _VALUES, min_size=1)
_FILTERS = st.recursive(
    st.dictionaries(_KEYS, _CONDITIONS),
    lambda inner: st.dictionaries(st.sampled_from(["$or", "$and"]), st.lists(inner, min_size=1, max_size=2)),
    max_leaves=4,
)


@given(_FILTERS, st.lists(st.dictionaries(_KEYS, _VALUES), min_size=8, max_size=8))
def test_the_index_leaves_out_nothing_that_a_filter_admits(wanted, documents):
    permit = Permit(filter=wanted)
    any_terms = search.terms_for_any("t", Document.ATTRIBUTES, permit.alternatives)
    for metadata in documents:
        is_found = search.contains(metadata, permit.required)
        is_found &= not any_terms or bool(any_terms & search.terms_of("t", Document.ATTRIBUTES, metadata))

        assert permit.admits("", metadata) <= is_found
        assert not permit.is_just_required or permit.admits("", metadata) == is_found


@pytest.mark.parametrize(
    ("wanted", "admitted", "refused"),
    [
        ({"a": 1}, {"a": 1}, {"a": True}),
        ({"a": None}, {"a": None}, {}),
        ({"a": {"$eq": ["x"]}}, {"a": ["x"]}, {"a": ["x", "y"]}),
        ({"a": {"$contains": "x"}}, {"a": ["x", "y"]}, {"a": "x"}),
        ({"a": {"$contains": ["x", "y"]}}, {"a": ["y", "z", "x"]}, {"a": ["x"]}),
        ({"$or": [{"a": 1}, {"b": 1}], "c": 1}, {"b": 1, "c": 1}, {"a": 1}),
    ],
)
def test_what_each_operator_admits(wanted, admitted, refused):
    assert [Permit(filter=wanted).admits("", one) for one in (admitted, refused)] == [True, False]


@pytest.mark.parametrize("wanted", [1, "ann", [], {"a": {}}, {"a": {"$ne": 1}}, {"$or": []}, {"$not": {"a": 1}}])
def test_a_mistake_is_no_filter(wanted):
    with pytest.raises(ValueError, match=r"filter|condition"):
        check_filter(wanted)
