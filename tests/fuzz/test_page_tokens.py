"""Listings over gRPC and A2A: their own tokens lead through everything once, and any other shows nothing more."""

import contextlib
import itertools
import json
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import grpc
import pytest
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message_factory import GetMessageClass
from hypothesis import example, given
from hypothesis import strategies as st

from stepwell import errors
from stepwell._wire.rpcs import method_of, path_of
from stepwell._wire.status import from_rpc_error
from stepwell.v1 import (
    assistant_pb2,
    budget_pb2,
    cron_pb2,
    item_pb2,
    key_pb2,
    scheduler_pb2,
    session_pb2,
    tool_pb2,
    trace_pb2,
    upgrade_pb2,
    usage_pb2,
    webhook_pb2,
)
from stepwell.v1.run_pb2 import RUN_STATE_PAUSED, RUN_STATE_SUCCEEDED
from tests.fuzz.conftest import PATIENCE_SECONDS, post, say
from tests.fuzz.effort import examples
from tests.fuzz.inputs import JSON, TEXTS, encoded, forged, mutated
from tests.support.checks import nonempty
from tests.support.waiting import until

CALLERS = {
    "admin": {"tenant": "shop", "role": "admin"},
    "ann": {"tenant": "shop", "user": "ann"},
    "bob": {"tenant": "shop", "user": "bob"},
    "stranger": {"tenant": "other", "role": "admin"},
}
NOT_FOUND = errors.RunNotFound, errors.SessionNotFound, errors.AssistantNotFound, errors.UnknownAgent


class Listing(NamedTuple):
    """One caller's request, with all the rows that it shows and the tokens that it issues."""

    caller: str
    request: object
    rows: list
    tokens: list

    def __repr__(self):
        return f"{self.caller}'s {self.request.DESCRIPTOR.name}({str(self.request).strip()})"


def one_of(listings):
    """Each RPC is as likely as any other, however many orders it has."""
    kinds = dict.fromkeys(type(one.request) for one in listings)
    return st.one_of([st.sampled_from([one for one in listings if type(one.request) is kind]) for kind in kinds])


def changed(request, **fields):
    copy = type(request)()
    copy.CopyFrom(request)
    for name, value in fields.items():
        if name in request.DESCRIPTOR.fields_by_name:
            copy.ClearField(name)
            copy.MergeFrom(type(request)(**{name: value}))
    return copy


def rows_of(page):
    listed = (value for field, value in page.ListFields() if field.is_repeated)
    return [getattr(row, "id", None) or str(row) for rows in listed for row in rows]


@pytest.fixture(scope="module")
def keys(stepwell):
    return {name: stepwell.key(**who) for name, who in CALLERS.items()}


@pytest.fixture(scope="module")
def call(stepwell, keys):
    def call(caller, request):
        method = method_of(request.DESCRIPTOR)
        send = channel.unary_unary(
            path_of(method), response_deserializer=GetMessageClass(method.output_type).FromString
        )
        metadata = [("authorization", f"Bearer {keys[caller]}")]
        try:
            return send(request.SerializeToString(), metadata=metadata, timeout=PATIENCE_SECONDS)
        except grpc.RpcError as error:
            raise from_rpc_error(error, "the scheduler") from None

    with grpc.insecure_channel(stepwell.address) as channel:
        yield call


@pytest.fixture(scope="module")
def clients(keys, http_for):
    return {name: http_for(key) for name, key in keys.items()}


@pytest.fixture(scope="module")
def listings(call, clients):
    def converse(name, number):
        thread = post(clients[name], "/threads", thread_id=f"{name}-{number}")["thread_id"]
        post(clients[name], f"/threads/{thread}/runs/wait", assistant_id="chat", input=say("pay" if number else "hi"))

    with ThreadPoolExecutor(12) as threads:
        list(threads.map(lambda one: converse(*one), itertools.product(clients, range(3))))
    for name in ("admin", "stranger"):
        assistants = [post(clients[name], "/assistants", graph_id="keep")["assistant_id"] for _ in range(2)]
        for number in range(2):
            clients[name].patch(f"/assistants/{assistants[0]}", json={"name": f"{number}"}).raise_for_status()
            post(clients[name], "/runs/crons", assistant_id="keep", schedule="0 0 1 1 *", enabled=False)
    usage = usage_pb2.ListUsageRequest(by=[usage_pb2.USAGE_KEY_DAY, usage_pb2.USAGE_KEY_RUN])
    until(lambda: [len(call(name, usage).rows) for name in ("admin", "stranger")] == [9, 3])
    requests = [
        *(scheduler_pb2.ListRunsRequest(ascending=one) for one in (False, True)),
        *(session_pb2.ListSessionsRequest(order=one) for one in session_pb2.SessionOrder.values()),
        *(assistant_pb2.ListAssistantsRequest(order=one) for one in assistant_pb2.AssistantOrder.values()),
        assistant_pb2.ListAssistantVersionsRequest(assistant_id=assistants[0]),
        session_pb2.ListHistoryRequest(session_id="ann-0"),
        trace_pb2.GetTraceRequest(run_id=call("ann", scheduler_pb2.ListRunsRequest(session_id="ann-0")).runs[0].id),
        *(cron_pb2.ListCronsRequest(), tool_pb2.ListApprovalsRequest(), upgrade_pb2.ListUnfinishedRunsRequest()),
        *(budget_pb2.ListBudgetsRequest(), key_pb2.ListKeysRequest(), webhook_pb2.ListWebhooksRequest(), usage),
    ]
    found = []
    for request in requests:
        for caller in ("admin", "ann", "stranger"):
            with contextlib.suppress(errors.PermissionDenied, *NOT_FOUND):
                tokens = [page.next_page_token for page in pages(call, caller, changed(request, page_size=1))]
                found.append(Listing(caller, request, rows_of(call(caller, request)), tokens[:-1]))
    assert {type(one.request) for one in found} == set(map(type, requests))
    return found


def pages(call, caller, request):
    for _ in range(50):
        yield (page := call(caller, request))
        if not page.next_page_token:
            return
        request = changed(request, page_token=page.next_page_token)
    pytest.fail("the pages never end")


@examples(20)
@given(st.data(), st.integers(1, 4))
def test_pages_of_any_size_show_everything_once_and_in_order(call, listings, data, size):
    caller, request, rows, _ = data.draw(one_of([one for one in listings if one.tokens]))

    assert [row for page in pages(call, caller, changed(request, page_size=size)) for row in rows_of(page)] == rows


_RARE_TOKENS = ["0", "1", "1700000000000000-7", "0" * 16, encoded(b'["2026-01-01", "a"]')]
"""The forms of those listings that would need hundreds of rows for a second page."""


@examples(80)
@given(st.data())
def test_a_forged_token_is_refused_or_shows_only_what_the_caller_may_see(call, listings, data):
    caller, request, rows, _ = data.draw(one_of(listings))
    anyones = [token for one in listings if type(one.request) is type(request) for token in one.tokens]
    # By its place, since the tokens differ each time and an example must not.
    token = (anyones or _RARE_TOKENS)[data.draw(st.integers(0, 99)) % len(anyones or _RARE_TOKENS)]

    try:
        page = call(caller, changed(request, page_token=data.draw(forged(token))))
    except errors.InvalidArgument as error:
        assert "page_token" in str(error)
    else:
        assert set(rows_of(page)) <= set(rows)


@examples(30)
@given(st.sampled_from(["ann", "stranger"]), st.data())
def test_a_forged_token_of_a2a_is_refused_or_shows_only_the_callers_tasks(clients, listings, caller, data):
    def list_tasks(caller, **params):
        request = {"jsonrpc": "2.0", "id": 1, "method": "ListTasks", "params": params}
        return clients[caller].post("/a2a/chat", json=request, headers={"a2a-version": "1.0"}).json()

    token = nonempty(list_tasks("bob", pageSize=1)["result"]["nextPageToken"])

    answer = list_tasks(caller, pageToken=data.draw(forged(token)))

    if "error" in answer:
        assert answer["error"]["code"] == -32602, answer
    else:
        assert all(task["contextId"].startswith(caller) for task in answer["result"]["tasks"])


@examples(30)
@given(st.data())
def test_runs_are_found_by_any_facets_together(call, listings, data):
    runs = call("admin", scheduler_pb2.ListRunsRequest()).runs
    times = st.integers(0, len(runs) - 1).map(lambda place: runs[place].create_time)
    facets = {
        "user_id": st.sampled_from(["ann", "bob", "Ann"]),
        "agent": st.sampled_from(["chat", "keep"]),
        "session_id": st.sampled_from(["ann-0", "bob-1"]),
        "state": st.sampled_from([RUN_STATE_PAUSED, RUN_STATE_SUCCEEDED]),
    }
    equal = data.draw(st.fixed_dictionaries({}, optional=facets))
    bound = data.draw(st.dictionaries(st.sampled_from(["since_time", "until_time"]), times, max_size=1))
    expected = [
        run.id
        for run in runs
        if all(getattr(run, name) == value for name, value in equal.items())
        for name, time in bound.items() or [("since_time", runs[-1].create_time)]
        if (run.create_time.ToNanoseconds() >= time.ToNanoseconds()) == (name == "since_time")
    ]
    request = scheduler_pb2.ListRunsRequest(page_size=2, **equal, **bound)

    assert [row for page in pages(call, "admin", request) for row in rows_of(page)] == expected
    assert call("admin", changed(request, count=True)).count == len(expected)


_SEARCHES = st.sampled_from([scheduler_pb2.ListRunsRequest, session_pb2.ListSessionsRequest])
_YEARS_1_TO_9999 = range(-62_135_596_800, 253_402_300_800)
_FAR_FROM_NOW = st.integers(-(2**63), 10**9) | st.integers(10**10, 2**63 - 1)


@examples(15)
@given(_SEARCHES, st.sampled_from(["since_time", "until_time"]), _FAR_FROM_NOW)
@example(scheduler_pb2.ListRunsRequest, "since_time", 1_700_000_000_000).via("milliseconds in place of seconds")
@example(session_pb2.ListSessionsRequest, "until_time", 0)
def test_any_time_bounds_a_search_or_is_refused_by_its_name(call, listings, kind, field, seconds):
    request = kind(count=True, **{field: {"seconds": seconds}})

    if seconds in _YEARS_1_TO_9999:
        assert call("admin", request).count == (9 if (seconds <= 10**9) == (field == "since_time") else 0)
    else:
        with pytest.raises(errors.InvalidArgument, match=f"{field} has {seconds} seconds"):
            call("admin", request)


def test_the_figures_of_versions_refuse_a_time_in_milliseconds(call):
    with pytest.raises(errors.InvalidArgument, match="since_time"):
        call("admin", scheduler_pb2.ListVersionsRequest(since_time={"seconds": 1_700_000_000_000}))


_INTEGERS = {
    FieldDescriptor.CPPTYPE_INT32: (-(2**31), 2**31 - 1),
    FieldDescriptor.CPPTYPE_ENUM: (-(2**31), 2**31 - 1),
    FieldDescriptor.CPPTYPE_UINT32: (0, 2**32 - 1),
    FieldDescriptor.CPPTYPE_INT64: (-(2**63), 2**63 - 1),
    FieldDescriptor.CPPTYPE_UINT64: (0, 2**64 - 1),
}


def values_of(field):
    """Whatever a client can put on the wire for the field."""
    if (kind := field.message_type) and kind.GetOptions().map_entry:
        return st.dictionaries(*map(values_of, kind.fields), max_size=2)
    if kind:
        one = st.fixed_dictionaries({}, optional={inner.name: values_of(inner) for inner in kind.fields})
    elif bounds := _INTEGERS.get(field.cpp_type):
        one = st.integers(0, 9) | st.sampled_from(bounds) | st.integers(*bounds)
    elif field.name.endswith("_json"):
        one = mutated('{"a": [1]}') | st.dictionaries(TEXTS, JSON, max_size=2).map(json.dumps)
    else:
        one = st.booleans() if field.cpp_type == FieldDescriptor.CPPTYPE_BOOL else TEXTS
    return st.lists(one, max_size=2) if field.is_repeated else one


@examples(100)
@given(st.data())
def test_a_listing_with_any_value_in_any_field_is_answered_or_refused_as_the_callers_mistake(call, listings, data):
    others = item_pb2.IndexItemsRequest(), item_pb2.SearchItemsRequest(), scheduler_pb2.ListVersionsRequest()
    everything = [*listings, *(Listing("admin", one, [], []) for one in others)]
    caller, request, _, _ = data.draw(one_of(everything))
    fields = request.DESCRIPTOR.fields_by_name
    names = data.draw(st.lists(st.sampled_from(list(fields)), min_size=1, max_size=2))

    with contextlib.suppress(errors.InvalidArgument, errors.PermissionDenied, *NOT_FOUND):
        call(caller, changed(request, **{name: data.draw(values_of(fields[name])) for name in names}))
