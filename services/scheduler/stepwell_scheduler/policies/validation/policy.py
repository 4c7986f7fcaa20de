"""The link that coerces, checks and perhaps repairs the arguments that a model gave."""

import contextlib
import json
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from typing import Any

from langchain_core.messages import HumanMessage
from langchain_core.utils.json import parse_json_markdown

from stepwell._config import Settings
from stepwell._tools.arguments import Schema, schema_of
from stepwell.v1.journal_pb2 import ReadJournalRequest
from stepwell_scheduler import plain
from stepwell_scheduler.calls.call import Next, ToolCall
from stepwell_scheduler.imports import load_model

_CACHED_SCHEMAS = 1024
_schemas: OrderedDict[int, tuple[object, str]] = OrderedDict()
_repair_models: dict[str, Any] = {}


def load_repair_models(settings: Settings) -> None:
    for name, policy in settings.tools.items():
        if policy.repair_model:
            _repair_models[policy.repair_model] = load_model(f"tool {name!r}", policy.repair_model, settings.root)


async def check_arguments(call: ToolCall, next: Next) -> Any:
    call.schema = call.schema or schema_text(call.tool)
    # A node's own call to its own tool is the programmer's business, as is a tool that handles its own errors.
    if not call.schema or not (call.hosted or (call.model_call_id is not None and isinstance(call.input, dict))):
        return await next()
    schema = schema_of(call.schema)
    try:
        arguments, problem = schema.check(call.step.name, call.input)
    except ValueError:  # Middleware has put an object that is not JSON among the arguments.
        return await next()
    if problem is None:
        call.input = arguments
    elif call.hosted or not (call.tool.handle_validation_error or _accepts(call)):
        if (repaired := await _repair(call, schema, problem)) is None:
            call.step.error.type, call.step.error.message = "InvalidArguments", plain.to_text(problem)
            call.stamp()
            call.step.usage.steps = 1
            call.scope.recorder.step(call.step, call.input_ref())
            return call.answer(problem, error=True)
        # A repair may come out differently next time, so the model's own arguments name the call.
        call.identity, call.input = call.input, repaired
        call.decide("validation", f"{call.policy.repair_model} repaired the arguments")
        call.needs_approval = call.effect == "write" and not set(_leaves(repaired)) <= set(_leaves(arguments))
    return await next()


def schema_text(tool: Any) -> str:
    """Empty for a tool whose arguments have no JSON Schema."""
    source = tool.args_schema or tool
    if (cached := _schemas.get(id(source))) is None:
        text = ""
        with contextlib.suppress(Exception):
            schema = tool.tool_call_schema if tool.args_schema else None
            text = schema_of(json.dumps(schema if isinstance(schema, dict) else schema.model_json_schema())).text  # type: ignore[union-attr]
        # The source is kept so that its id cannot be reused.
        cached = _schemas[id(source)] = source, text
        if len(_schemas) > _CACHED_SCHEMAS:
            _schemas.popitem(last=False)
    return cached[1]


def _accepts(call: ToolCall) -> bool:
    """A pydantic model can be more lenient than its JSON Schema, and a call that worked without Stepwell still must."""
    if isinstance(call.tool.args_schema, dict):
        return False
    try:
        call.tool._parse_input(call.input | call.injected, call.model_call_id)
    except Exception:
        return False
    return True


async def _repair(call: ToolCall, schema: Schema, problem: str) -> dict[str, Any] | None:
    if (model := _repair_models.get(call.policy.repair_model or "")) is None:
        return None
    if call.scope.claim.run.checkpoint_id and (earlier := await call.scope.bridge.call(_earlier_repair(call))):
        return earlier
    task = {"arguments": call.input, "schema": json.loads(schema.text), "problem": problem}
    prompt = (
        "Correct these tool arguments so that they fit the schema. Keep every value that you can, and add none that "
        f"is not there. Reply with the corrected JSON object alone.\n{plain.to_json(task).decode()}"
    )
    try:
        reply = parse_json_markdown((await call.ask(model, [HumanMessage(prompt)])).text, parser=json.loads)
    except Exception:
        return None
    repaired, still_wrong = schema.check(call.step.name, reply)
    return None if still_wrong else repaired


async def _earlier_repair(call: ToolCall) -> dict[str, Any] | None:
    """What was made of these arguments before a pause or a crash, and perhaps approved since."""
    request = ReadJournalRequest(session=call.scope.checkpoints.session, run_id=call.scope.claim.lease.run_id)
    entries = (await call.scope.peers.journal.ReadJournal(request)).entries
    place = call.task_id, call.model_call_id, call.step.name
    same = [one.call for one in entries if (one.origin.task_id, one.origin.model_call_id, one.call.tool) == place]
    return json.loads(same[0].arguments_json) if len(same) == 1 and call.model_call_id else None


def _leaves(value: Any) -> Iterator[str]:
    if isinstance(value, Mapping | list):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _leaves(item)
    else:
        yield str(value).strip().casefold()
