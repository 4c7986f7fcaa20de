"""Reads the traces of a run and of the runs below it."""

import asyncio
import contextlib
from collections.abc import Iterable

from stepwell._wire.paging import pages
from stepwell.errors import RunNotFound
from stepwell.v1.trace_pb2 import CONTENT_FULL, STEP_KIND_TOOL, GetTraceRequest, GetTraceResponse, Step
from stepwell_observer.console import messages
from stepwell_observer.console.api import ApiClient

_MAX_RUNS = 60
_MAX_SEARCHED_BYTES = 64 * 2**20


async def read_family(api: ApiClient, run_id: str) -> dict[str, GetTraceResponse]:
    """Read the traces without their content. The run's own comes first, and then those of the nearest runs below it."""
    root = await _read_outline(api, run_id)
    family, level = {root.run.id: root}, [root]

    async def read_child(id: str) -> None:
        with contextlib.suppress(RunNotFound):
            family[id] = await _read_outline(api, id)

    while ids := [id for trace in level for id in trace.run.child_run_ids][: _MAX_RUNS - len(family)]:
        await asyncio.gather(*map(read_child, ids))
        level = [family[id] for id in ids if id in family]
    return family


async def search(api: ApiClient, run_ids: Iterable[str], text: str) -> tuple[set[str], bool]:
    """Return the ids of the steps that hold the text, and whether every step was read whole.

    A model's input is left out, since it repeats all that came before, and the point is to find where a fact began.
    """
    found: set[str] = set()
    size, whole, text = 0, True, text.casefold()
    for run_id in run_ids:
        async for page in pages(api.traces.GetTrace, GetTraceRequest(run_id=run_id)):
            if size > _MAX_SEARCHED_BYTES:
                return found, False
            found.update(step.id for step in page.steps if any(text in one.casefold() for one in _texts(step)))
            whole &= all(step.content == CONTENT_FULL for step in page.steps)
            size += page.ByteSize()
    return found, whole


def _texts(step: Step) -> list[str]:
    output = messages.read(messages.parse(step.output_json))
    texts = [step.name, step.reasoning, step.error.type, step.error.message]
    texts += (text for part in output.parts for text in (part.name, part.text))
    return [*texts, step.input_json] if step.kind == STEP_KIND_TOOL else texts


async def _read_outline(api: ApiClient, run_id: str) -> GetTraceResponse:
    first, *rest = [
        page async for page in pages(api.traces.GetTrace, GetTraceRequest(run_id=run_id, without_content=True))
    ]
    for page in rest:
        first.steps.extend(page.steps)
        first.decisions.extend(page.decisions)
    return first
