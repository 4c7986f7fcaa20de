"""Turns stored steps back into whole ones, a page at a time."""

from collections.abc import Mapping, Sequence

from stepwell._wire import blobs
from stepwell.v1.feed_pb2 import TracedStep
from stepwell.v1.trace_pb2 import Step
from stepwell_observer.traces import SessionTraces

_PAGE_BYTES = 2 * 2**20
_STEPS_PER_READ = 100


async def read_page(traces: SessionTraces, run_id: str, positions: Sequence[int]) -> tuple[list[Step], int | None]:
    """The first steps at these positions, and the position at which the next page starts, if there is one."""
    steps: list[Step] = []
    nodes: dict[bytes, bytes] = {}
    size = 0
    for start in range(0, len(positions), _STEPS_PER_READ):
        for position, traced in (await traces.read_steps(run_id, positions[start : start + _STEPS_PER_READ])).items():
            if size >= _PAGE_BYTES:
                return steps, position
            # One step at a time, since a step's size is unknown until its blobs are read.
            await blobs.gather([ref for ref in (traced.input_ref, traced.output_ref) if ref], nodes, traces.read_blobs)
            steps.append(_with_content(traced, nodes))
            size += steps[-1].ByteSize()
    return steps, None


def _with_content(traced: TracedStep, nodes: Mapping[bytes, bytes]) -> Step:
    step = traced.step
    if traced.input_ref:
        step.input_json = _json(traced.input_ref, nodes).decode(errors="replace")
    if traced.output_ref:
        step.output_json = _json(traced.output_ref, nodes).decode(errors="replace")
    return step


def _json(ref: bytes, nodes: Mapping[bytes, bytes]) -> bytes:
    """A node is a list, or `j` and JSON text. One that was lost when the feed overflowed is null."""
    if (node := nodes.get(ref)) is None:
        return b"null"
    if (payload := blobs.payload_of(node)) == blobs.LIST:
        return b"[%b]" % b",".join(_json(item, nodes) for item in blobs.list_items(node, nodes))
    return payload[1:]
