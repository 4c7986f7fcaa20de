"""Lets a segment's id stand for its run's in any public request."""

from typing import Any

from stepwell._auth.rules import AskState
from stepwell._wire.ids import parse_run_id
from stepwell._wire.segment_ids import segment_number
from stepwell.errors import RunNotFound
from stepwell.v1.budget_pb2 import BUDGET_SCOPE_RUN
from stepwell.v1.run_state_pb2 import ReadRunRequest, RunRef


async def resolve_run_id(request: Any, tenant: str, ask: AskState) -> None:
    """Put the run's id in place of a segment's. This follows the guards, so that no refusal reveals a run's id."""
    field = "id" if getattr(request, "scope", None) == BUDGET_SCOPE_RUN else "run_id"
    if not (given := getattr(request, field, "")):
        return
    try:
        id = parse_run_id(given)
    except RunNotFound:
        return
    if segment_number(id) > 1:
        setattr(request, field, (await ask(ReadRunRequest(run=RunRef(tenant=tenant, run_id=id)))).run.run.id)
