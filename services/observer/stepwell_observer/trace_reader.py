"""Joins stored trace records with their content, and cuts them into pages."""

import functools
from collections.abc import AsyncIterator, Iterator, Sequence

import orjson

from stepwell._wire import blobs
from stepwell.v1.feed_pb2 import TraceRecord
from stepwell.v1.run_pb2 import Run
from stepwell.v1.trace_pb2 import (
    CONTENT_EXPIRED,
    CONTENT_OFF,
    CONTENT_UNSPECIFIED,
    Decision,
    GetTraceRequest,
    GetTraceResponse,
    Step,
)
from stepwell_observer.packs import has_expired
from stepwell_observer.traces import RunRecords, SessionContent

_PAGE_BYTES = 2 * 2**20
_RECORDS_PER_READ = 500
_STEPS_PER_FETCH = 16


class TraceReader:
    """Fills in a session's records with their content, for one request or export, and fetches each blob once."""

    def __init__(self, content: SessionContent) -> None:
        self.nodes: dict[bytes, bytes] = {}
        self._content = content

    async def fetch(self, wanted: Sequence[tuple[int, bytes]]) -> bool:
        """Fetch the blobs that some pairs of content bucket and ref lead to, and say whether all of them are stored."""
        whole = True
        for bucket in {bucket for bucket, _ in wanted}:
            refs = [ref for its_bucket, ref in wanted if ref and its_bucket == bucket]
            whole &= not await blobs.gather(refs, self.nodes, functools.partial(self._content.read, bucket))
        return whole

    async def fetch_steps(self, records: Sequence[TraceRecord], *, with_content: bool = True) -> None:
        names = ["error_ref", "comment_ref", *(("input_ref", "output_ref", "reasoning_ref") if with_content else ())]
        await self.fetch([(record.content_bucket, getattr(record, name)) for record in records for name in names])

    def step(self, record: TraceRecord, *, with_content: bool = True) -> Step:
        step, expired = record.step, has_expired(record.content_bucket)
        if record.error_ref and not expired:
            step.error.message, step.error.traceback = orjson.loads(self._json(record.error_ref)) or ("", "")
        if not with_content:
            step.content = CONTENT_UNSPECIFIED
        elif expired and step.content != CONTENT_OFF:
            step.content = CONTENT_EXPIRED
        else:
            if record.input_ref:
                step.input_json = self._json(record.input_ref)
            if record.output_ref:
                step.output_json = self._json(record.output_ref)
            if record.reasoning_ref:
                step.reasoning = orjson.loads(self._json(record.reasoning_ref)) or ""
        return step

    def decision(self, record: TraceRecord) -> Decision:
        if record.comment_ref in self.nodes and not has_expired(record.content_bucket):
            record.decision.message += f": {orjson.loads(self._json(record.comment_ref))}"
        return record.decision

    def _json(self, ref: bytes) -> str:
        return blobs.to_json(ref, self.nodes).decode(errors="replace")


async def read_records(records: RunRecords, positions: Sequence[int]) -> AsyncIterator[dict[int, TraceRecord]]:
    for start in range(0, len(positions), _RECORDS_PER_READ):
        yield await records.read(positions[start : start + _RECORDS_PER_READ])


async def fill_page(
    page: GetTraceResponse, records: RunRecords, reader: TraceReader, request: GetTraceRequest, positions: list[int]
) -> None:
    size, with_content = 0, not request.without_content
    # A few steps at a time, since their size is unknown until their blobs are read.
    stride = _STEPS_PER_FETCH if with_content else _RECORDS_PER_READ
    async for found in read_records(records, positions):
        shown = [(position, record) for position, record in found.items() if _is_shown(record, request.step_id)]
        for index, (position, record) in enumerate(shown):
            if size >= _PAGE_BYTES:
                page.next_page_token = str(position)
                return
            if index % stride == 0:
                await reader.fetch_steps([one for _, one in shown[index : index + stride]], with_content=with_content)
            if record.HasField("step"):
                page.steps.append(reader.step(record, with_content=with_content))
            else:
                page.decisions.append(reader.decision(record))
            size += record.ByteSize()


def version_decisions(run: Run) -> Iterator[Decision]:
    """A change of version is in the run's record, and not in the feed, so that no outage of the observer loses it."""
    for change in run.version_changes:
        message = f"went on under version {change.to_version}, since no scheduler served {change.from_version}"
        yield Decision(create_time=change.change_time, source="version", message=message)


def _is_shown(record: TraceRecord, only_step: str) -> bool:
    return not record.HasField("exchange") and only_step in ("", record.step.id, record.decision.step_id)
