"""Reads the traces of a run and of the runs below it."""

import asyncio
import contextlib
import re
from collections.abc import Iterable, Iterator

from stepwell._wire.paging import pages
from stepwell.errors import RunNotFound
from stepwell.v1.trace_pb2 import CONTENT_FULL, STEP_KIND_TOOL, GetTraceRequest, GetTraceResponse, Step
from stepwell_observer.console import json_text, messages
from stepwell_observer.console.api import ApiClient

_STRAIGHT_QUOTES = str.maketrans("\u2018\u2019\u201c\u201d", "''\"\"")
_SPACE_AT_PUNCTUATION = re.compile(r" ?([][{},:]) ?")
_JSON_STRING = re.compile(r'"(?:[^"\\]|\\.)*+"')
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
    # Quotes around the text may be its own, or only mark a phrase.
    size, whole, wanted = 0, True, _fold(text).strip("\"' ") or _fold(text)
    for run_id in run_ids:
        async for page in pages(api.traces.GetTrace, GetTraceRequest(run_id=run_id)):
            if size > _MAX_SEARCHED_BYTES:
                return found, False
            found.update(step.id for step in page.steps if _holds(step, wanted))
            whole &= all(step.content == CONTENT_FULL for step in page.steps)
            size += page.ByteSize()
    return found, whole


def _holds(step: Step, wanted: str) -> bool:
    return any(wanted in _fold(form) for text in _texts(step) for form in _forms(text))


def _fold(text: str) -> str:
    """Drop what a reader does not tell apart: case, the curl of a quote, and the white space of a layout."""
    return _SPACE_AT_PUNCTUATION.sub(r"\1", " ".join(text.casefold().translate(_STRAIGHT_QUOTES).split()))


def _forms(text: str) -> Iterator[str]:
    """Yield a text and, if it is JSON, that with its escapes read."""
    yield text
    if "\\" in text and json_text.is_structured(text):
        yield _JSON_STRING.sub(lambda string: f'"{json_text.unquoted(string[0])}"', text)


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
