"""A session as one JSON document, made piece by piece."""

from collections.abc import AsyncIterator
from typing import Any

import orjson
from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message

from stepwell._auth.principal import Principal
from stepwell._auth.redaction import redact_errors
from stepwell._serving.batch_channel import BatchChannel
from stepwell._wire.paging import pages
from stepwell.v1.run_state_pb2 import FindRunsRequest
from stepwell.v1.scheduler_pb2 import ListRunsRequest
from stepwell.v1.trace_pb2 import GetTraceRequest
from stepwell_scheduler.app.history import SessionHistory, describe
from stepwell_scheduler.peers import Peers
from stepwell_scheduler.storage.journal import read_journal
from stepwell_scheduler.storage.records import ROOT

_FORMAT = 1


async def export_session(
    history: SessionHistory, peers: Peers, observer: BatchChannel, caller: Principal
) -> AsyncIterator[str]:
    state, grants = await history.state(), history.guard.grants
    checkpoints = ",".join([to_json(describe(record)) async for record in (await history.checkpoints()).scan(ROOT)])
    yield f'{{"format":{_FORMAT},"session":{to_json(history.session)},"state":{to_json(state)},'
    yield f'"history":[{checkpoints}],"runs":['
    listing, comma = FindRunsRequest(tenant=caller.tenant, filter=ListRunsRequest(session_id=history.session.id)), ""
    listed = set()
    while True:
        page = await peers.runs.FindRuns(listing)
        for run in page.runs:
            listed.add(run.id)
            if not grants.read_errors:
                redact_errors(run)
            if not grants.read_traces:
                yield comma + to_json(run)
                comma = ","
                continue
            entries = await read_journal(peers, history.ref, run.id)
            calls = ",".join(to_json(one.call) for one in entries)
            yield f'{comma}{to_json(run)[:-1]},"tool_calls":[{calls}],"steps":['
            async for piece in _steps(run.id, observer, caller):
                yield piece
            comma = ","
        if not page.next_page_token:
            break
        listing.filter.page_token = page.next_page_token
    journal = await read_journal(peers, history.ref) if grants.read_traces else ()
    if left := [to_json(one.call) for one in journal if one.call.run_id not in listed]:
        yield f'],"tool_calls_of_deleted_runs":[{",".join(left)}'
    yield "]}"


async def _steps(run_id: str, observer: BatchChannel, caller: Principal) -> AsyncIterator[str]:
    comma = ""
    async for page in pages(lambda request: observer.relay(request, caller), GetTraceRequest(run_id=run_id)):
        if page.steps:
            yield comma + ",".join(map(to_json, page.steps))
            comma = ","
    yield f'],"missing_steps":{page.missing_steps},"expired_steps":{page.expired_steps}}}'


def to_json(message: Message) -> str:
    """Give a message as an export shows it."""
    return orjson.dumps(_inline(MessageToDict(message, preserving_proto_field_name=True))).decode()


def _inline(value: Any, *, is_map: bool = False) -> Any:
    """Protobuf's JSON form, with each `x_json` field turned into the value `x` that it holds."""
    if isinstance(value, list):
        return [_inline(item) for item in value]
    if not isinstance(value, dict):
        return value
    if is_map:
        return {name: _inline(item) for name, item in value.items()}
    return {
        key.removesuffix("_json"): orjson.Fragment(item)
        if key.endswith("_json")
        else _inline(item, is_map=key == "attributes")
        for key, item in value.items()
    }
