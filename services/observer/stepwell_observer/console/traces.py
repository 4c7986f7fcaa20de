"""A run's page, and the detail of one step."""

from collections import defaultdict
from typing import Any

from google.protobuf.json_format import MessageToDict
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from stepwell._wire.short_ids import start_of_id
from stepwell.v1.scheduler_pb2 import GetRunRequest
from stepwell.v1.trace_pb2 import STEP_KIND_MODEL, GetTraceRequest, GetTraceResponse
from stepwell_observer.console import messages
from stepwell_observer.console.api import ApiClient, if_allowed
from stepwell_observer.console.family import read_family, search
from stepwell_observer.console.formatting import FINAL
from stepwell_observer.console.lookup import find_text
from stepwell_observer.console.rendering import number_in, render
from stepwell_observer.console.waterfall import Row, Waterfall

_PAGE_ROWS = 1500
_LATEST_MESSAGES = 20


async def show_run(request: Request) -> Response:
    api, query = ApiClient(request), request.query_params
    if start_of_id(request.path_params["run"]):
        return await find_text(request, request.path_params["run"])
    traced = await if_allowed(read_family(api, request.path_params["run"]))
    current = (await api.runs.GetRun(GetRunRequest(run_id=request.path_params["run"]))).run
    family = traced or {current.id: GetTraceResponse(run=current)}
    waterfall = Waterfall(family)
    rows, run = waterfall.rows, waterfall.rows[0].run
    said, rest = messages.split_state(messages.parse(current.output_json or "null"))

    text = query.get("find", "").strip()
    found, searched_all = await search(api, family, text) if traced and text else (set(), True)
    steps = [row for row in rows if row.step and not row.is_open]
    chosen = _choose(steps, query.get("step", ""), found)
    pages = -(-len(rows) // _PAGE_ROWS)
    page = min(max(number_in(request, "page", 1 + (rows.index(chosen) if chosen else 0) // _PAGE_ROWS), 1), pages)
    # A refresh leaves the open step alone.
    detail = {}
    if chosen and "x-refresh" not in request.headers:
        detail = _detail(request, await _read_step(api, chosen.run.id, chosen.id))
    spent: defaultdict[str, float] = defaultdict(float)
    for stretch in rows[0].stretches:
        spent[stretch.kind] += stretch.end - stretch.start
    return render(
        request,
        "run.html",
        run=run,
        traced=bool(traced),
        final=run.state in FINAL,
        root=rows[0],
        is_estimated=any(trace.run.usage.estimated for trace in family.values()),
        exchange=messages.last_exchange(said),
        rest=rest,
        spent=spent,
        missing=sum(trace.missing_steps for trace in family.values()),
        expired=sum(trace.expired_steps for trace in family.values()),
        left_out=[id for trace in family.values() for id in trace.run.child_run_ids if id not in family],
        rows=rows[(page - 1) * _PAGE_ROWS : page * _PAGE_ROWS],
        axis=waterfall.axis,
        page=page,
        pages=pages,
        steps=steps,
        found=found,
        searched_all=searched_all,
        chosen=chosen.id if chosen else "",
        **detail,
    )


async def show_step(request: Request) -> Response:
    trace = await _read_step(ApiClient(request), request.path_params["run"], request.query_params.get("id", ""))
    return render(request, "step.html", **_detail(request, trace))


async def export_step(request: Request) -> Response:
    step = (await _read_step(ApiClient(request), request.path_params["run"], request.query_params.get("id", ""))).steps[
        0
    ]
    fields = MessageToDict(step, preserving_proto_field_name=True)
    for name in ("input", "output"):
        fields[name] = messages.parse(fields.pop(f"{name}_json", "null"))
    return Response(messages.dump(fields).encode(errors="replace"), media_type="application/json")


def _choose(steps: list[Row], id: str, found: set[str]) -> Row | None:
    """Pick the step that was asked for; or else the first to end with the text, the first to fail, or the last."""
    for wanted in ({id}, found, {row.id for row in steps if row.step and row.step.HasField("error")}):
        if chosen := [row for row in steps if row.id in wanted]:
            return min(chosen, key=lambda row: row.working[1])
    return steps[-1] if steps else None


async def _read_step(api: ApiClient, run_id: str, step_id: str) -> GetTraceResponse:
    trace = await api.traces.GetTrace(GetTraceRequest(run_id=run_id, step_id=step_id or "none"))
    if not trace.steps:
        raise HTTPException(404, f"run {trace.run.id} has no step {step_id[:80]!r} in its trace")
    return trace


def _detail(request: Request, trace: GetTraceResponse) -> dict[str, Any]:
    step = trace.steps[0]
    given, output = messages.parse(step.input_json), messages.parse(step.output_json)
    is_model = step.kind == STEP_KIND_MODEL
    seen = given if is_model and isinstance(given, list) else []
    # The first message is as a rule the system prompt, which is always worth a look.
    skipped = 0 if "all" in request.query_params else max(len(seen) - 1 - _LATEST_MESSAGES, 0)
    outputs = output if is_model and isinstance(output, list) else [output]
    return {
        "owner": trace.run,
        "step": step,
        "decisions": trace.decisions,
        "seen": [messages.read(message) for message in seen[:1] + seen[1 + skipped :]],
        "skipped": skipped,
        "outputs": [messages.read(one) for one in outputs] if step.output_json else [],
    }


ROUTES = {"GET /runs/{run}": show_run, "GET /runs/{run}/step": show_step, "GET /runs/{run}/step.json": export_step}
