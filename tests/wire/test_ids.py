import collections

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stepwell._wire import ids
from stepwell.errors import InvalidArgument, RunNotFound


@given(st.text(), st.text(), st.text())
def test_a_runs_id_leads_to_its_sessions_partition(tenant, session, request):
    run_id = ids.derive_run_id(tenant, session, request)

    assert ids.partition_of_run(run_id) == ids.partition_of(tenant, session)
    assert ids.parse_run_id(f" {run_id.upper()}\r\n") == run_id


def test_the_hashes_that_stored_data_depends_on_do_not_change():
    assert ids.partition_of("default", "s1") == 173
    assert ids.derive_run_id("default", "s1", "r1") == "67ad6f96-aa3a-4bd5-91b4-d3fcf614cfad"
    assert ids.derive_session_id("default", "u1", "r1") == "9c7def71-55e9-48c9-a64a-d6a5f7566a19"


def test_moving_a_separator_changes_the_digest():
    splits = [("a:b", "c"), ("a", "b:c"), ('a","b', "c"), ("a", "b", "c"), ("1",), (1,), ("",), (None,)]

    assert len({ids.digest(*parts) for parts in splits}) == len(splits)


def test_numbered_sessions_spread_evenly():
    counts = collections.Counter(ids.partition_of("default", f"s{number}") for number in range(200 * ids.PARTITIONS))

    assert len(counts) == ids.PARTITIONS
    assert max(counts.values()) < 260


def test_bad_ids_are_refused():
    assert ids.check_id("session", "🙂" * 256)
    with pytest.raises(InvalidArgument, match="session has 257 characters"):
        ids.check_id("session", "x" * 257)
    with pytest.raises(InvalidArgument, match="session is empty"):
        ids.check_id("session", "", required=True)
    with pytest.raises(RunNotFound, match="no run 'seven'"):
        ids.parse_run_id("seven")
